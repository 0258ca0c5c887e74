"""The perceptron's rules, one row and one neuron at a time."""

import numpy as np


def train(X, y, orders, rule="classic", rate=1.0, margin=0.0, joint=False, l1=0.0, l2=0.0, row_weights=None):
    """The returned weights, with the biases as a last row; and each epoch's mistakes."""
    X, classes = np.column_stack([X, np.ones(len(X))]), y.max() + 1
    wanted = np.eye(classes)[y][:, 1:] if classes == 2 else np.eye(classes)[y]
    W, trail, history = np.zeros((X.shape[1], wanted.shape[1])), [], []
    for order in orders:
        history.append(0)
        learned = False
        for i in order:
            z = X[i] @ W
            if joint and classes > 2:
                history[-1] += z.argmax() != y[i]
                error = wanted[i] - np.eye(classes)[(z - margin * wanted[i]).argmax()]
            else:
                history[-1] += ((z >= 0) != wanted[i]).any()
                error = wanted[i] - (z >= np.where(wanted[i], margin, -margin))
            if rule == "delta":
                error = 2 * wanted[i] - 1 - z
            W = W + rate * (1 if row_weights is None else row_weights[i]) * np.outer(X[i], error)
            W[:-1] = np.sign(W[:-1]) * np.maximum(np.abs(W[:-1]) * max(0, 1 - rate * l2) - rate * l1, 0)
            trail.append(W)
            learned |= error.any()
        if not learned:
            break
    averaged = rule == "averaged" or (rule == "auto" and learned)
    return np.mean(trail, axis=0) if averaged else W, history
