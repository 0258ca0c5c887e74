"""The exceptions that are particular to backjit."""


class DivergenceError(ArithmeticError):
    """Training blew up: its loss is not finite, or is many times that of the untrained model."""


class NotFiniteError(Exception):
    """A device met NaN or infinity in the rows that it read or wrote. Its caller finds the place for the user."""


class DeviceError(RuntimeError):
    """The device that was asked for is missing, or is out of memory."""
