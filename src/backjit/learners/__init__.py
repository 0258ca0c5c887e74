"""What stands behind a `Model`: an engine, with all that is remembered of the data and of the training."""
