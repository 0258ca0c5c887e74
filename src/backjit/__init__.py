"""Perceptrons and neural networks, trained fast by Numba kernels."""

from importlib import import_module
from types import ModuleType

from backjit.errors import DeviceError, DivergenceError
from backjit.layers import Dense
from backjit.model import Model
from backjit.optimizers import SGD, Adam
from backjit.training.network import train
from backjit.training.perceptron import train_perceptron

__all__ = ["SGD", "Adam", "Dense", "DeviceError", "DivergenceError", "Model", "train", "train_perceptron"]


def __getattr__(name: str) -> ModuleType:
    """`bj.plot` imports matplotlib, so it waits for its first use."""
    if name == "plot":
        return import_module("backjit.plot")
    raise AttributeError(f"module 'backjit' has no attribute {name!r}")
