"""The facts about a learner that shared code needs, so that it never asks for the learner's type."""

import math
from typing import NamedTuple

from backjit.data.sequences import SequenceForm
from backjit.graph.parameters import Parameters
from backjit.layers.base import Shape
from backjit.optimizers import LBFGS


class LearnerTraits(NamedTuple):
    shapes: tuple[Shape, ...]
    """The input's shape, then that of each layer's output."""
    parameters: Parameters
    """What the arrays of `weights` are."""
    totals: int = 1
    """The length of a row of the engine's totals. The last is the loss."""
    has_loss: bool = True
    """Only a model that lowers a loss can diverge, or be validated by one."""
    loss_name: str = "loss"
    """In the history. It ends in "loss", since lower is better."""
    bounds_scores: bool = False
    """Whether an activation comes last, which may keep the loss finite whatever the weights are."""
    loss_divisor: int = 1
    """The history divides the loss by this."""
    threshold: float = 0.0
    """A lone score means yes from here up."""
    row_shapes: tuple[Shape, ...] = ()
    """The shapes that a row may come in, besides flat."""
    sequences: SequenceForm | None = None
    """What its rows are, if it reads them step by step."""
    takes_sparse_rows: bool = False
    takes_dense_rows: bool = True
    needs_whole_batch: bool = False
    """Whether a row's outputs depend on the rest of its batch."""
    has_rates: bool = True
    """Whether each step needs a row of the optimiser's coefficients, so that a long epoch must go in parts."""
    last_step: float = math.inf
    """After it, the schedule's rate is 0 for good."""
    watches_epochs: bool = False
    """Whether each epoch's learning depends on the history before it."""
    selects_by_accuracy: bool = False
    """Whether the best epoch is picked by training accuracy, where no rows are held out."""
    line_search: LBFGS | None = None
    """If there is one, it drives the epochs."""
