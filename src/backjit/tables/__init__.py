"""From tables as users hold them to the features that `train_mlp` learns from, and the model that it returns."""
