"""Pictures of models, with matplotlib (the `plot` extra). Each function takes `ax=` and returns what it drew."""

from backjit.errors import needing_extra

with needing_extra("plot"):
    from backjit.plot.charts import history, importances, weights
    from backjit.plot.plane import animate, boundary

__all__ = ["animate", "boundary", "history", "importances", "weights"]
