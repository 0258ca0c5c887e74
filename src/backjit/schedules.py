"""Schedules for an optimiser's rate, such as `Adam(schedules.cosine(1e-3))`. Each changes it step by step."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from backjit.utils.arguments import real_number, whole_number

__all__ = ["cosine", "exponential", "inverse_time", "on_plateau", "one_cycle", "step"]


class Clock(NamedTuple):
    """Where some steps stand, counting from 0, in the training that the first call set."""

    steps: NDArray[np.float64]
    epoch_steps: int
    total_steps: int

    @property
    def epochs(self) -> NDArray[np.float64]:
        if not self.total_steps and self.epoch_steps == 1:
            raise ValueError(
                "with epochs=0 and one batch of rows, an epoch has no length for this schedule to go by: "
                "pass an epoch's worth of rows, or a function of the step's number"
            )
        return self.steps / self.epoch_steps

    def share_of(self, steps: int | None) -> NDArray[np.float64]:
        """From 0 at the first step to 1 after the last, and 1 from there on."""
        if not (length := steps or self.total_steps):
            raise ValueError("with epochs=0 this schedule has no length: give it steps=")
        return np.minimum(self.steps / length, 1)


class Schedule(ABC):
    @abstractmethod
    def at(self, clock: Clock) -> NDArray[np.float64] | float: ...


@dataclass(frozen=True)
class _FromRate(Schedule, ABC):
    rate: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in ("steps", "patience"):
                whole_number(name, 1 if (name, value) == ("steps", None) else value, at_least=1)
            else:
                below = 1 if name in ("warmup", "factor", "rise") else math.inf
                real_number(name, value, positive=name in ("every", "rise", "scale"), below=below)


@dataclass(frozen=True)
class step(_FromRate):
    """The rate is multiplied by `factor` after each `every` epochs."""

    every: float = 10
    factor: float = 0.1

    def at(self, clock: Clock) -> NDArray[np.float64]:
        return self.rate * self.factor ** np.floor(clock.epochs / self.every)


@dataclass(frozen=True)
class exponential(_FromRate):
    """rate·factor^epochs"""

    factor: float = 0.95

    def at(self, clock: Clock) -> NDArray[np.float64]:
        return self.rate * self.factor**clock.epochs


@dataclass(frozen=True)
class inverse_time(_FromRate):
    """rate / (1 + decay·epochs)^power"""

    decay: float = 1.0
    power: float = 1.0

    def at(self, clock: Clock) -> NDArray[np.float64]:
        return self.rate / (1 + self.decay * clock.epochs) ** self.power


@dataclass(frozen=True)
class inverse_steps(_FromRate):
    """rate / (1 + steps / scale)^power. It needs no epochs, so it suits a stream."""

    scale: float = 1000.0
    power: float = 1.0

    def at(self, clock: Clock) -> NDArray[np.float64]:
        return self.rate / (1 + clock.steps / self.scale) ** self.power


def _half_wave(start: float, end: float, share: NDArray[np.float64]) -> NDArray[np.float64]:
    wave: NDArray[np.float64] = np.cos(np.pi * np.clip(share, 0, 1))
    return end + (start - end) * (1 + wave) / 2


@dataclass(frozen=True)
class cosine(_FromRate):
    """A straight rise over the first `warmup` share of the steps, then half a cosine down to `final`.

    `steps` is the length, which by default is all of training (Loshchilov and Hutter, 2016).
    """

    warmup: float = 0.0
    final: float = 0.0
    steps: int | None = None

    def at(self, clock: Clock) -> NDArray[np.float64]:
        share = clock.share_of(self.steps)
        falling = _half_wave(self.rate, self.final, (share - self.warmup) / (1 - self.warmup))
        next_share = clock._replace(steps=clock.steps + 1).share_of(self.steps)  # so that the first step moves
        return falling * np.minimum(next_share / self.warmup, 1) if self.warmup else falling


@dataclass(frozen=True)
class one_cycle(_FromRate):
    """From rate/25 up to `rate` over the first `rise` share of the steps, then down to rate/250,000 (Smith, 2018)."""

    rise: float = 0.3
    steps: int | None = None

    def at(self, clock: Clock) -> NDArray[np.float64]:
        share = clock.share_of(self.steps)
        falling = _half_wave(self.rate, self.rate / 250_000, (share - self.rise) / (1 - self.rise))
        return np.where(share < self.rise, _half_wave(self.rate / 25, self.rate, share / self.rise), falling)


@dataclass(frozen=True)
class on_plateau(_FromRate):
    """The rate is multiplied by `factor` after `patience` epochs in which the loss has not fallen by 0.01%.

    That is the validation loss if there is one, else the training loss.
    """

    factor: float = 0.1
    patience: int = 10

    def at(self, clock: Clock) -> float:
        return self.rate


@dataclass(frozen=True)
class FromFunction(Schedule):
    """A user's function of the step's number."""

    function: Callable[[int], float]

    def at(self, clock: Clock) -> NDArray[np.float64]:
        steps = clock.steps.astype(int).tolist()
        return np.array([real_number(f"the rate at step {number}", self.function(number)) for number in steps])

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", repr(self.function))

    def __reduce__(self) -> tuple[Any, ...]:
        """A model must pickle even if the function is a lambda."""
        import cloudpickle

        return _from_pickle, (cloudpickle.dumps(self.function), sys.implementation.cache_tag)


class AbsentFunction:
    """A schedule's function that a file or a pickle could not bring. Prediction does not need it."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, step: int) -> NoReturn:
        raise ValueError(
            f"the rate comes from the function {self.__name__}, which this model lacks: "
            "pass it when you load the model's file, as in load(path, schedule=...)"
        )


def _from_pickle(function: bytes, python: str | None = None) -> FromFunction:
    """A lambda is pickled as its bytecode, which would crash any other version of Python."""
    import cloudpickle

    if b"CodeType" in function and (python or _python_of_format_1(function)) != sys.implementation.cache_tag:
        return FromFunction(AbsentFunction("<pickled by another Python>"))
    return FromFunction(cloudpickle.loads(function))


def _python_of_format_1(function: bytes) -> str:
    """Its pickles do not say. Of the Pythons that wrote them, only 3.14 has 128 as the instruction that opens code."""
    import pickletools

    code = next(argument for _, argument, _ in pickletools.genops(function) if isinstance(argument, bytes))
    return "cpython-314" if (128, 0) in zip(code[::2], code[1::2], strict=True) else "older"
