"""Deep against shallow on Fashion-MNIST, after Ba and Caruana (2014). It writes deep_and_shallow.png.

The last net has the shallow one's shape, but learns the deep net's raw scores by squared loss. As in the paper, it
also gets images that have no label: here, the training images mirrored or moved by a pixel.
"""

from time import perf_counter

import matplotlib.pyplot as plt
import numpy as np
from fashion_data import load_from_command_line

import backjit as bj

X, y, X_test, y_test = load_from_command_line(__doc__)
X = X.reshape(-1, 28, 28)
X_test = X_test.reshape(-1, 28, 28)
SHALLOW = [bj.Flatten(), bj.Dense(1024, "relu"), bj.Dense(10)]
DEEP = [
    bj.Conv2D(32, 5, "relu", padding="same"),
    bj.MaxPool2D(2),
    bj.Conv2D(64, 5, "relu", padding="same"),
    bj.MaxPool2D(2),
    bj.Flatten(),
    bj.Dense(1024, "relu"),
    bj.Dropout(0.4),
    bj.Dense(10),
]
accuracies = {}
start = perf_counter()


def train(layers: list, images: np.ndarray, targets: np.ndarray, loss: str, epochs: int) -> bj.Model:
    optimizer = bj.Adam(bj.schedules.cosine(2e-3, warmup=0.05))
    return bj.train(layers, images, targets, loss=loss, optimizer=optimizer, epochs=epochs, scaling="standard")


def report(name: str, labels: np.ndarray) -> None:
    accuracies[name] = np.mean(labels == y_test)
    print(f"{name}: {accuracies[name]:.4f} after {perf_counter() - start:.0f} s", flush=True)


report("perceptron", bj.train_perceptron(X.reshape(-1, 784), y).predict(X_test.reshape(-1, 784)))
report("shallow", train(SHALLOW, X, y, "cross_entropy", epochs=15).predict(X_test))
deep = train(DEEP, X, y, "cross_entropy", epochs=5)
report("deep", deep.predict(X_test))

moves = [(0, 1), (1, 0), (0, -1), (-1, 0)]
images = np.concatenate([X, X[:, :, ::-1], *(np.roll(X[i::4], move, (1, 2)) for i, move in enumerate(moves))])
scores = deep.decision_function(images)
scores -= scores.mean(axis=1, keepdims=True)  # a softmax does not see this part
report("shallow mimic", train(SHALLOW, images, scores, "squared", epochs=15).predict(X_test).argmax(axis=1))

figure, (bars, filters) = plt.subplots(1, 2, figsize=(10, 3), layout="constrained")
names = sorted(accuracies, key=accuracies.get)
bars.bar_label(bars.barh(names, [1 - accuracies[name] for name in names]), fmt="{:.1%}", padding=3)
bars.set(title="Test error on Fashion-MNIST", xlim=(0, 0.19), xticks=[])
bj.plot.weights(deep, ax=filters).set_title("The deep net's first filters")
figure.savefig("deep_and_shallow.png", dpi=100)
