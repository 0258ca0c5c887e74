"""The sizes and settings that `train_mlp` takes from the shape of the data. docs/tables.md says how they were found."""

import math
from typing import NamedTuple

from backjit import schedules
from backjit.optimizers import AdamW

MOST_BINS = 16
RAMPS = 192
ROWS_PER_RAMP = 10
FEATURE_NUMBERS = 1 << 28
"""A long table gets fewer ramps, to keep its features within about this many numbers."""
SAMPLE_ROWS = 20_000
SAMPLE_NUMBERS = 1 << 22

USUAL_ROWS = 20_000
USUAL_EPOCHS = 48
FEWEST_EPOCHS = 8
FEWEST_STEPS = 300
RATE = 8e-3
STREAM_RATE = 1e-3
"""With no epochs a schedule has no length, so `update` keeps to this."""
FEWEST_TO_VALIDATE = 50
VALIDATION_ROWS = 1500
LOPSIDED = 0.85
"""Where one class has this share of the rows, accuracy says too little about an epoch."""


class Recipe(NamedTuple):
    """Its fields are keywords of `train_mlp`."""

    hidden: tuple[int, ...]
    activation: str
    dropout: float
    ensemble: int
    optimizer: AdamW
    epochs: int
    batch_size: int
    validation: float | None


def bins_for(rows: int, numbers: int) -> int:
    return min(MOST_BINS, min(RAMPS, rows // ROWS_PER_RAMP, FEATURE_NUMBERS // rows) // max(1, numbers))


def sample_size(numbers: int) -> int:
    """The rows that quantiles and the trend come from."""
    return max(1000, min(SAMPLE_ROWS, SAMPLE_NUMBERS // max(1, numbers)))


def recipe_for(rows: int, regresses: bool, sparse: bool) -> Recipe:
    batch_size = min(1024, max(32, 2 ** round(math.log2(1.5 * math.sqrt(rows)))))
    epochs = max(FEWEST_EPOCHS, round(USUAL_EPOCHS * min(1, USUAL_ROWS / rows) ** 0.4 / (3 if sparse else 1)))
    width = 128 if rows < 2 * USUAL_ROWS else 256
    return Recipe(
        hidden=(width,) if sparse else (width, width),
        activation="gelu",
        dropout=(0.15 if regresses else 0.2) * min(1, USUAL_ROWS / rows) ** 0.5,
        ensemble=4 if rows < 10 * USUAL_ROWS else 2,
        optimizer=AdamW(schedules.cosine(RATE, warmup=0.05, final=RATE / 50), betas=(0.9, 0.95), weight_decay=0.05),
        epochs=max(epochs, math.ceil(FEWEST_STEPS / math.ceil(rows / batch_size))),
        batch_size=batch_size,
        validation=min(0.2, max(0.05, VALIDATION_ROWS / rows)) if rows >= FEWEST_TO_VALIDATE else None,
    )
