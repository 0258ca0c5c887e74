"""Train a network on scikit-learn's handwritten digits, and print its accuracy and time."""

from time import perf_counter

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import backjit as bj

images, labels = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(images / 16, labels, random_state=0)

for call in ("first call, which loads or compiles the kernels", "second call"):
    start = perf_counter()
    model = bj.train([bj.Dense(100, "relu"), bj.Dense(10)], X, y, loss="cross_entropy", epochs=50, batch_size=32)
    print(f"{call}: {perf_counter() - start:.3f} s")

print(model.summary())
print(f"accuracy on {len(y_test)} unseen digits: {model.score(X_test, y_test):.3f}")
