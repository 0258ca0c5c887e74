"""scikit-learn estimators. They translate parameters and attributes, and leave all training to the rest of backjit."""

from backjit.errors import needing_extra

with needing_extra("sklearn"):
    from backjit.sklearn.mlp import MLPClassifier, MLPRegressor
    from backjit.sklearn.nets import NetClassifier, NetRegressor
    from backjit.sklearn.perceptron import Perceptron
    from backjit.sklearn.rbm import BernoulliRBM

__all__ = ["BernoulliRBM", "MLPClassifier", "MLPRegressor", "NetClassifier", "NetRegressor", "Perceptron"]
