"""A restricted Boltzmann machine by its definition: sums over every state, and contrastive divergence step by step."""

import itertools

import numpy as np
from scipy.special import expit, logsumexp


def states(units):
    return np.array(list(itertools.product([0.0, 1.0], repeat=units)))


def log_weight(V, W, b, a, visible="binary"):
    """log Σₕ exp(−E(v, h)), with the sum spelled out."""
    H = states(len(b))
    own = V @ a if visible == "binary" else -np.square(V - a).sum(axis=1) / 2
    return own + logsumexp(V @ W @ H.T + H @ b, axis=1)


def log_likelihood(V, W, b, a):
    return log_weight(V, W, b, a) - logsumexp(log_weight(states(len(a)), W, b, a))


def mix(number):
    number %= 2**64
    number = (number ^ number >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    number = (number ^ number >> 27) * 0x94D049BB133111EB % 2**64
    return number ^ number >> 31


def bits(key, step, rows, columns):
    """The product's random stream, written again."""
    of_step = mix(key + 0x9E3779B97F4A7C15 * step)
    keys = np.array([mix(of_step + 0x9E3779B97F4A7C15 * row) >> 32 for row in range(rows)], np.uint32)
    found = keys[:, None] + np.arange(columns, dtype=np.uint32) * np.uint32(0x9E3779B9)
    found = (found ^ found >> 16) * np.uint32(0x85EBCA6B)
    found = (found ^ found >> 13) * np.uint32(0xC2B2AE35)
    return found ^ found >> 16


def train(X, weights, *, rate, batch_size, epochs, visible, method, gibbs_steps, l2=0, row_weights=None):
    """By plain descent on the rows in order, from seed 0. Returns the weights, and each epoch's loss."""
    W, b, a = map(np.array, weights)
    inputs, units = W.shape
    picking, drawing = (int(np.random.SeedSequence([0, 2, n]).generate_state(1, np.uint64)[0]) >> 1 for n in (0, 1))
    row_weights = np.ones(len(X)) if row_weights is None else row_weights / row_weights.mean()
    chains = np.zeros((batch_size, units))
    losses = np.zeros(epochs)
    starts = itertools.product(range(epochs), range(0, len(X), batch_size))
    for step, (epoch, start) in enumerate(starts):
        V, shares = X[start : start + batch_size], row_weights[start : start + batch_size]
        rows = len(V)

        def noise(draw, columns, step=step, rows=rows):
            return ((bits(drawing + draw, step, rows, columns) >> 9) + 0.5) / 2**23

        of_data = expit(V @ W + b)
        hidden = chains[:rows] if method == "persistent" else noise(0, units) < of_data
        for number in range(1, gibbs_steps + 1):
            first, second = np.hsplit(noise(2 * number - 1, 2 * inputs), 2)
            totals = hidden @ W.T + a
            gaussian = np.sqrt(-2 * np.log(first)) * np.cos(2 * np.pi * second)
            dream = 1.0 * (first < expit(totals)) if visible == "binary" else totals + gaussian
            of_dream = expit(dream @ W + b)
            hidden = noise(2 * number, units) < of_dream
        chains[:rows] = hidden

        picked = np.arange(rows), bits(picking, step, rows, 1)[:, 0] % inputs
        if visible == "binary":
            off, on = V.copy(), V.copy()
            off[picked], on[picked] = 0, 1
            low, high = (side @ a + np.logaddexp(0, side @ W + b).sum(axis=1) for side in (off, on))
            each = np.logaddexp(low, high) - V[picked] * high - (1 - V[picked]) * low
        else:
            each = np.square(V - of_data @ W.T - a)[picked]
        losses[epoch] += (inputs * each @ shares + rows * l2 * np.square(W).sum() / 2) / len(X)

        shares = shares[:, None] / rows
        W -= rate * (dream.T @ (shares * of_dream) - V.T @ (shares * of_data) + l2 * W)
        b -= rate * (shares * (of_dream - of_data)).sum(axis=0)
        a -= rate * (shares * (dream - V)).sum(axis=0)
    return (W, b, a), losses
