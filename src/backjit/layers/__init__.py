"""Layers: frozen descriptions of the parts of a network. `base.Layer` says what each must tell about itself."""

from backjit.layers.augmentation import RandomFlip, RandomShift
from backjit.layers.base import Layer
from backjit.layers.branches import Residual
from backjit.layers.convolution import Conv1D, Conv2D
from backjit.layers.dense import Dense
from backjit.layers.elementwise import Activation, Dropout
from backjit.layers.norms import BatchNorm, LayerNorm
from backjit.layers.pooling import AvgPool1D, AvgPool2D, GlobalAvgPool, GlobalMaxPool, MaxPool1D, MaxPool2D
from backjit.layers.recurrent import GRU, LSTM, RNN, Embedding
from backjit.layers.reshaping import Flatten, Reshape

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Activation",
    "AvgPool1D",
    "AvgPool2D",
    "BatchNorm",
    "Conv1D",
    "Conv2D",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "Layer",
    "LayerNorm",
    "MaxPool1D",
    "MaxPool2D",
    "RandomFlip",
    "RandomShift",
    "Reshape",
    "Residual",
]

# A pickle names a class by its module. Under this name it opens whichever file the class has moved to.
for _name in __all__:
    globals()[_name].__module__ = __name__
