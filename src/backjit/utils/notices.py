"""Things to tell the user."""

import logging
import os
import warnings
from contextvars import ContextVar
from functools import cache

QUIET = ContextVar("quiet", default=False)
"""True during a call that was given `progress=False`."""


@cache
def say_once(message: str) -> None:
    """It goes to the `backjit` logger, which by default writes to standard error."""
    logging.getLogger("backjit").log(logging.INFO if QUIET.get() else logging.WARNING, "backjit: %s", message)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """The warning names the user's own line, however deep in the package it arose."""
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    warnings.warn(message, category, skip_file_prefixes=(package,))
