"""The keys under which files and pickles hold things. They are written out, so that the code's own names may change."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from backjit import optimizers, schedules
from backjit.custom import CustomActivation, CustomLoss
from backjit.layers import (
    GRU,
    LSTM,
    RNN,
    Activation,
    AvgPool1D,
    AvgPool2D,
    BatchNorm,
    Conv1D,
    Conv2D,
    Dense,
    Dropout,
    Embedding,
    Flatten,
    GlobalAvgPool,
    GlobalMaxPool,
    LayerNorm,
    MaxPool1D,
    MaxPool2D,
    RandomFlip,
    RandomShift,
    Reshape,
    Residual,
)
from backjit.losses import Quantile
from backjit.tracing import Recorded


class Keys(NamedTuple):
    """A class whose constructor takes its attributes, and the key of each attribute."""

    owner: type
    attributes: Mapping[str, str]  # by key

    def write(self, value: Any) -> dict[str, Any]:
        return {key: getattr(value, attribute) for key, attribute in self.attributes.items()}

    def arguments(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        """A key that an older file lacks keeps the constructor's default."""
        return {self.attributes[key]: value for key, value in saved.items()}

    def read(self, saved: Mapping[str, Any]) -> Any:
        return self.owner(**self.arguments(saved))


def keys_of(owner: type, *same: str, **renamed: str) -> Keys:
    """`same` are keys that are named like their attributes."""
    return Keys(owner, {key: key for key in same} | renamed)


DESCRIPTIONS: dict[str, Keys] = {}
"""All the classes that a file may name. Loading builds no others."""


def allow_in_files(owner: type, *keys: str) -> None:
    """Let files hold this class, by its name and these attributes."""
    known = DESCRIPTIONS.get(owner.__name__)
    if known and known.owner.__module__ != owner.__module__:
        raise ValueError(f"files already use the name {owner.__name__}, for a class of {known.owner.__module__}")
    DESCRIPTIONS[owner.__name__] = keys_of(owner, *keys)


allow_in_files(Dense, "units", "activation")
allow_in_files(Activation, "name")
allow_in_files(Dropout, "rate")
allow_in_files(BatchNorm, "momentum", "eps")
allow_in_files(LayerNorm, "eps")
allow_in_files(Conv1D, "filters", "size", "activation", "stride", "padding", "dilation")
allow_in_files(Conv2D, "filters", "size", "activation", "stride", "padding", "dilation")
allow_in_files(AvgPool1D, "size", "stride")
allow_in_files(AvgPool2D, "size", "stride")
allow_in_files(MaxPool1D, "size", "stride")
allow_in_files(MaxPool2D, "size", "stride")
allow_in_files(GlobalAvgPool)
allow_in_files(GlobalMaxPool)
allow_in_files(RandomFlip)
allow_in_files(RandomShift, "pixels")
allow_in_files(Reshape, "shape")
allow_in_files(Flatten)
allow_in_files(Residual, "layers", "shortcut")
allow_in_files(RNN, "units", "activation", "sequences", "bidirectional")
allow_in_files(GRU, "units", "sequences", "bidirectional")
allow_in_files(LSTM, "units", "sequences", "bidirectional")
allow_in_files(Embedding, "tokens", "units")

allow_in_files(optimizers.SGD, "rate", "momentum", "nesterov")
allow_in_files(optimizers.Adagrad, "rate", "eps")
allow_in_files(optimizers.Adadelta, "rate", "rho", "eps")
allow_in_files(optimizers.RMSprop, "rate", "alpha", "eps", "momentum")
allow_in_files(optimizers.Adam, "rate", "amsgrad", "betas", "eps")
allow_in_files(optimizers.AdamW, "rate", "amsgrad", "betas", "eps", "weight_decay")
allow_in_files(optimizers.AdaMax, "rate", "betas", "eps")
allow_in_files(optimizers.Nadam, "rate", "betas", "eps", "momentum_decay")
allow_in_files(optimizers.LBFGS, "memory", "tolerance", "evaluations")

allow_in_files(schedules.step, "rate", "every", "factor")
allow_in_files(schedules.exponential, "rate", "factor")
allow_in_files(schedules.inverse_time, "rate", "decay", "power")
allow_in_files(schedules.inverse_steps, "rate", "scale", "power")
allow_in_files(schedules.cosine, "rate", "warmup", "final", "steps")
allow_in_files(schedules.one_cycle, "rate", "rise", "steps")
allow_in_files(schedules.on_plateau, "rate", "factor", "patience")

allow_in_files(Quantile, "q")
allow_in_files(CustomActivation, "name", "formula")
allow_in_files(CustomLoss, "name", "formula")
allow_in_files(Recorded, "nodes", "results")
