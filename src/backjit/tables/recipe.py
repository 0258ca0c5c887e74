"""The sizes and settings that `train_mlp` takes from the shape of the data. docs/rules.md says how they were found."""

import math
from typing import NamedTuple

from backjit import schedules
from backjit.optimizers import AdamW
from backjit.utils.arguments import real_number

MOST_BINS = 16
RAMPS = 128
ROWS_PER_RAMP = 10
FEATURE_NUMBERS = 1 << 28
"""A long table gets fewer ramps, to keep its features within about this many numbers."""
SAMPLE_ROWS = 10_000
SAMPLE_NUMBERS = 1 << 22

USUAL_ROWS = 20_000
MOST_EPOCHS = 40
SPARSE_EPOCHS = 16
FEWEST_EPOCHS = 8
FEWEST_STEPS = 300
WORK = 8e10
"""The multiplications that a table of one output and up to `WORK_ROWS` gets. More of either get more."""
WORK_ROWS = 12_000
UNIT_WORK = 40
"""A hidden unit's activation and dropout cost about this many."""
RATE = 0.014
STREAM_RATE = 0.001
"""With no epochs a schedule has no length, so `update` keeps to this."""
FEWEST_TO_VALIDATE = 30
FEWEST_TO_CALIBRATE = 10
"""A classifier holds rows out sooner, if it has `ROWS_PER_OUTPUT`: else it is sure of whatever it has fitted."""
ROWS_PER_OUTPUT = 4
VALIDATION_ROWS = 1000
LOPSIDED = 0.85
"""Where one class has this share of the rows, accuracy says too little about an epoch."""
FEW_OUTPUTS = 8
SHORT_TABLE = 2000
"""Its nets differ more by chance and cost little, so it gets more of them."""


class Recipe(NamedTuple):
    """Its fields are keywords of `train_mlp`."""

    hidden: tuple[int, ...]
    activation: str
    dropout: float
    ensemble: int
    epochs: int
    batch_size: int
    validation: float | None


def bins_for(rows: int, numbers: int) -> int:
    return min(MOST_BINS, min(RAMPS, rows // ROWS_PER_RAMP, FEATURE_NUMBERS // rows) // max(1, numbers))


def sample_size(numbers: int) -> int:
    """The rows that quantiles, splits and the trend come from."""
    return max(1000, min(SAMPLE_ROWS, SAMPLE_NUMBERS // max(1, numbers)))


def optimizer_for(rate: float | None, is_stream: bool) -> AdamW:
    peak = (STREAM_RATE if is_stream else RATE) if rate is None else real_number("learning_rate", rate, positive=True)
    schedule = peak if is_stream else schedules.cosine(peak, warmup=0.05, final=round(peak / 50, 15))
    return AdamW(schedule, betas=(0.9, 0.95), weight_decay=0.05)


def recipe_for(rows: int, features: int | None, outputs: int, regresses: bool) -> Recipe:
    """`features` is None for the user's own sparse rows."""
    batch_size = min(1024, max(32, 2 ** round(math.log2(1.5 * math.sqrt(rows)))))
    hidden: tuple[int, ...] = (96, 64) if outputs <= FEW_OUTPUTS else (128, 128)
    nets = 8 if outputs <= FEW_OUTPUTS else 4
    if rows <= SHORT_TABLE:
        nets = 10
    if rows >= 2 * USUAL_ROWS:
        hidden = (128, 128) if rows < 5 * USUAL_ROWS else (256, 256)
        nets = 4 if rows < 10 * USUAL_ROWS else 2
    if features is None:
        hidden = (128,) if rows < 2 * USUAL_ROWS else (256,)
        nets = min(nets, 4)
        epochs = SPARSE_EPOCHS * min(1, USUAL_ROWS / rows) ** 0.4
    else:
        first, second = hidden
        row_work = 2 * features * first + 3 * second * (first + outputs) + UNIT_WORK * (first + second)
        allowed = WORK * outputs**0.6 * math.sqrt(max(1, rows / WORK_ROWS))
        net_epochs = allowed / (row_work * rows)
        if net_epochs < FEWEST_EPOCHS * nets:
            nets = min(nets, 4)
        epochs = min(MOST_EPOCHS, net_epochs / nets)
    can_calibrate = not regresses and rows >= max(FEWEST_TO_CALIBRATE, ROWS_PER_OUTPUT * outputs)
    validates = rows >= FEWEST_TO_VALIDATE or can_calibrate
    return Recipe(
        hidden=hidden,
        activation="gelu",
        dropout=(0.1 if regresses else 0.15) * min(1, USUAL_ROWS / rows) ** 0.5,
        ensemble=nets,
        epochs=max(FEWEST_EPOCHS, round(epochs), math.ceil(FEWEST_STEPS / math.ceil(rows / batch_size))),
        batch_size=batch_size,
        validation=min(0.15, max(0.05, VALIDATION_ROWS / rows)) if validates else None,
    )
