"""The exceptions and warnings that are particular to backjit."""

from collections.abc import Iterator
from contextlib import contextmanager


class DivergenceError(ArithmeticError):
    """Training blew up: its loss is not finite, or is many times that of the untrained model."""


class InputWarning(UserWarning):
    """Rows are so unlike those of training that their predictions may mean little."""


class TooFewClassesError(ValueError):
    """y lacks classes that the model has outputs for. Other chunks of the data may have them."""


class LengthError(ValueError):
    """Compiled code cannot format text, so it gives the arrays' names, their lengths, and those that are needed."""

    def __str__(self) -> str:
        return "the lengths of {} are {}, but this kernel needs {}".format(*self.args)


class NotFiniteError(Exception):
    """A device met NaN or infinity in the rows that it read or wrote. Its caller finds the place for the user."""


class DeviceError(RuntimeError):
    """The device that was asked for is missing, or is out of memory."""


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Imports that fail in this block say what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}: install backjit's extra `{extra}`", name=error.name) from None
