"""Train two published networks on Fashion-MNIST, and print their test accuracy beside the published figure."""

from time import perf_counter

import numpy as np
from fashion_data import load_from_command_line

import backjit as bj

PUBLISHED = {(100,): 0.871, (256, 128, 100): 0.8833}

X, y, X_test, y_test = load_from_command_line(__doc__)
mean = X.mean(axis=0, dtype=np.float32)
deviation = X.std(axis=0, dtype=np.float32)
X = (X - mean) / deviation
X_test = (X_test - mean) / deviation

for hidden, published in PUBLISHED.items():
    layers = [*(bj.Dense(units, "relu") for units in hidden), bj.Dense(10)]
    start = perf_counter()
    model = bj.train(layers, X, y, loss="cross_entropy", optimizer=bj.Adam(5e-4), epochs=15)
    seconds = perf_counter() - start
    print(f"ReLU {hidden}: {model.score(X_test, y_test):.4f} in {seconds:.1f} s (published: {published})")
