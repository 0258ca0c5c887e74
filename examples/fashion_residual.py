"""Train a small residual network on Fashion-MNIST, with augmentation. The published figure to reach is 0.934."""

from time import perf_counter

import backjit as bj

EPOCHS = 15


def convolution(filters: int) -> list:
    return [bj.Conv2D(filters, 3, padding="same"), bj.BatchNorm(), bj.Activation("relu")]


def block(filters: int) -> bj.Residual:
    return bj.Residual([*convolution(filters), *convolution(filters)])


LAYERS = [
    bj.RandomFlip(),
    bj.RandomShift(1),
    *convolution(32),
    bj.MaxPool2D(2),
    block(32),
    *convolution(64),
    bj.MaxPool2D(2),
    block(64),
    bj.Flatten(),
    bj.Dropout(0.2),
    bj.Dense(10),
]

if __name__ == "__main__":
    from fashion_data import load_from_command_line

    X, y, X_test, y_test = load_from_command_line(__doc__)
    optimizer = bj.AdamW(bj.schedules.one_cycle(5e-3), weight_decay=0.05)
    start = perf_counter()
    model = bj.train(
        LAYERS, X.reshape(-1, 28, 28), y, loss="cross_entropy", optimizer=optimizer, scaling="standard", epochs=EPOCHS
    )
    print(f"test accuracy {model.score(X_test, y_test):.4f}, after {perf_counter() - start:.0f} s")
