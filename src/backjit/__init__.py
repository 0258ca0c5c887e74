"""Perceptrons and neural networks, trained fast by Numba kernels."""

from backjit.errors import DivergenceError
from backjit.layers import Dense
from backjit.model import Model
from backjit.optimizers import SGD, Adam
from backjit.training.network import train
from backjit.training.perceptron import train_perceptron

__all__ = ["SGD", "Adam", "Dense", "DivergenceError", "Model", "train", "train_perceptron"]
