"""Pictures of models, with matplotlib (the `plot` extra). Each function takes `ax=` and returns what it drew."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("backjit.plot needs matplotlib: pip install matplotlib, or backjit's `plot` extra") from error

from backjit.plot.charts import history, weights
from backjit.plot.plane import animate, boundary

__all__ = ["animate", "boundary", "history", "weights"]
