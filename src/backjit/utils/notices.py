"""Things to tell the user once. They go to the `backjit` logger, which by default writes to standard error."""

import logging
from contextvars import ContextVar
from functools import cache

QUIET = ContextVar("quiet", default=False)
"""True during a call that was given `progress=False`."""


@cache
def say_once(message: str) -> None:
    logging.getLogger("backjit").log(logging.INFO if QUIET.get() else logging.WARNING, "backjit: %s", message)
