"""Recurrent cells: formulas for one unit at one step, with PyTorch's equations and order of gates.

Forward takes each gate's two sums, `inward` = x @ W + b and `onward` = h @ U, and the state. It gives the next state,
and the slopes that backward needs. Backward takes those, and the deltas of the next state. It gives the deltas of both
sums, and those of the state before, less what reaches it through U. A state's first value is the output, h.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from backjit.activations import sigmoid, tanh
from backjit.compiler.formulas import Math, Value

type Values = tuple[Value, ...]


def plain_forward(xp: Math, activation: Any, inward: Values, onward: Values, state: Values) -> tuple[Values, Values]:
    """h ← activation(x @ W + b + h @ U)  (Elman, 1990)."""
    output, slope = activation(xp, inward[0] + onward[0])
    return (output,), (slope,)


def plain_backward(slopes: Values, deltas: Values) -> tuple[Values, Values, Values]:
    of_sum = (deltas[0] * slopes[0],)
    return of_sum, of_sum, (0.0,)


def lstm_forward(xp: Math, activation: Any, inward: Values, onward: Values, state: Values) -> tuple[Values, Values]:
    """c ← f·c + i·g;  h ← o·tanh(c)  (Hochreiter and Schmidhuber, 1997; Gers, Schmidhuber and Cummins, 2000)."""
    _, memory = state
    i, i_slope = sigmoid(xp, inward[0] + onward[0])
    f, f_slope = sigmoid(xp, inward[1] + onward[1])
    g, g_slope = activation(xp, inward[2] + onward[2])
    o, o_slope = sigmoid(xp, inward[3] + onward[3])
    new_memory = f * memory + i * g
    shown, shown_slope = activation(xp, new_memory)
    return (o * shown, new_memory), (g * i_slope, memory * f_slope, i * g_slope, shown * o_slope, o * shown_slope, f)


def lstm_backward(slopes: Values, deltas: Values) -> tuple[Values, Values, Values]:
    by_i, by_f, by_g, by_o, by_memory, f = slopes
    of_output, of_memory = deltas
    of_memory = of_memory + of_output * by_memory
    of_sums = of_memory * by_i, of_memory * by_f, of_memory * by_g, of_output * by_o
    return of_sums, of_sums, (0.0, of_memory * f)


def gru_forward(xp: Math, activation: Any, inward: Values, onward: Values, state: Values) -> tuple[Values, Values]:
    """n = tanh(inward + r·onward);  h ← (1 − z)·n + z·h  (Cho and others, 2014)."""
    r, r_slope = sigmoid(xp, inward[0] + onward[0])
    z, z_slope = sigmoid(xp, inward[1] + onward[1])
    n, n_slope = activation(xp, inward[2] + r * onward[2])
    change = state[0] - n
    by_n = (1.0 - z) * n_slope
    return (n + z * change,), (by_n * onward[2] * r_slope, change * z_slope, by_n, r, z)


def gru_backward(slopes: Values, deltas: Values) -> tuple[Values, Values, Values]:
    by_r, by_z, by_n, r, z = slopes
    (of_output,) = deltas
    of_r, of_z, of_n = (of_output * slope for slope in (by_r, by_z, by_n))
    return (of_r, of_z, of_n), (of_r, of_z, of_n * r), (of_output * z,)


class Cell(NamedTuple):
    """Two formulas, with the lengths of the tuples that they take."""

    forward: Callable[..., tuple[Values, Values]]
    backward: Callable[[Values, Values], tuple[Values, Values, Values]]
    activation: Callable[..., Any]
    gates: int
    states: int
    slopes: int
    keeps_sums_apart: bool = False  # else only inward + onward counts, so U needs no biases and no deltas of its own


PLAIN = Cell(plain_forward, plain_backward, tanh, gates=1, states=1, slopes=1)
LONG_SHORT_TERM = Cell(lstm_forward, lstm_backward, tanh, gates=4, states=2, slopes=6)
GATED = Cell(gru_forward, gru_backward, tanh, gates=3, states=1, slopes=5, keeps_sums_apart=True)
