"""From one neuron to XOR, in three pictures. They are written to the folder given, or to the current one."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import backjit as bj

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
rng = np.random.default_rng(3)

# Twenty points, on either side of a line that the neuron does not know.
X = rng.uniform(-1, 1, (20, 2))
y = (X[:, 1] > 0.7 * X[:, 0] + 0.2).astype(int)
figure, ax = plt.subplots(figsize=(5.8, 4), layout="constrained")
bj.plot.animate(X, y, rule="classic", scaling=None, ax=ax).save(folder / "learning.gif", writer="pillow", dpi=64)

# From zeros, the rate only scales the weights. From a random start, it says how soon that start is forgotten.
options = {"rule": "classic", "init": "random", "scaling": None, "seed": 5}
models = {f"rate {rate}": bj.train_perceptron(X, y, learning_rate=rate, **options) for rate in (0.005, 0.02, 1)}
figure, ax = plt.subplots(figsize=(6, 3.2), layout="constrained")
bj.plot.history(models, ax=ax)
figure.savefig(folder / "rates.png", dpi=90)
for name, model in models.items():
    print(f"{name}: no mistakes in epoch {len(model.history['mistakes'])}")

# No line has both ones of XOR on one side and both zeros on the other. A hidden layer bends the plane until one does.
corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
xor = [0, 1, 1, 0]
neuron = bj.train_perceptron(corners, xor, rule="pocket")
layers = [bj.Dense(4, "tanh"), bj.Dense(1)]
network = bj.train(
    layers, corners, xor, loss="binary_cross_entropy", optimizer=bj.Adam(0.05), epochs=300, scaling="standard"
)
figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
for ax, (name, model) in zip(axes, {"one neuron": neuron, "a hidden layer": network}.items(), strict=True):
    bj.plot.boundary(model, corners, xor, ax=ax)
    ax.set_title(f"{name}: {ax.get_title()}")
    print(f"XOR with {name}: {model.predict(corners).tolist()}")
figure.savefig(folder / "xor.png", dpi=90)
