"""Perceptrons and neural networks, trained fast by Numba kernels."""

from importlib import import_module
from types import ModuleType

from backjit import schedules
from backjit.boltzmann.models import BeliefNet, BoltzmannMachine
from backjit.boltzmann.training import train_dbn, train_rbm
from backjit.custom import CustomActivation, CustomLoss
from backjit.data.forecasting import sliding_windows
from backjit.errors import DeviceError, DivergenceError, InputWarning
from backjit.installation import precompile, show_config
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
from backjit.learning.sequence_stream import Stream
from backjit.losses import Quantile
from backjit.model import Model, load
from backjit.optimizers import LBFGS, SGD, Adadelta, Adagrad, Adam, AdaMax, AdamW, Nadam, RMSprop
from backjit.tables.ensemble import Ensemble
from backjit.tables.training import train_mlp
from backjit.training.many import train_many
from backjit.training.network import train
from backjit.training.perceptron import train_perceptron

__version__ = "0.2.0"

__all__ = [
    "GRU",
    "LBFGS",
    "LSTM",
    "RNN",
    "SGD",
    "Activation",
    "AdaMax",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "AvgPool1D",
    "AvgPool2D",
    "BatchNorm",
    "BeliefNet",
    "BoltzmannMachine",
    "Conv1D",
    "Conv2D",
    "CustomActivation",
    "CustomLoss",
    "Dense",
    "DeviceError",
    "DivergenceError",
    "Dropout",
    "Embedding",
    "Ensemble",
    "Flatten",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "InputWarning",
    "LayerNorm",
    "MaxPool1D",
    "MaxPool2D",
    "Model",
    "Nadam",
    "Quantile",
    "RMSprop",
    "RandomFlip",
    "RandomShift",
    "Reshape",
    "Residual",
    "Stream",
    "load",
    "precompile",
    "schedules",
    "show_config",
    "sliding_windows",
    "train",
    "train_dbn",
    "train_many",
    "train_mlp",
    "train_perceptron",
    "train_rbm",
]


def __getattr__(name: str) -> ModuleType:
    """`bj.plot` imports matplotlib, so it waits for its first use."""
    if name == "plot":
        return import_module("backjit.plot")
    raise AttributeError(f"module 'backjit' has no attribute {name!r}")
