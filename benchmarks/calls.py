"""Public calls beside scikit-learn's, in turns: python -m benchmarks.calls estimators|others [--fashion FOLDER]

Both libraries use all the cores, and each keeps its best time. Training runs the same number of epochs.
"""

import argparse
import gzip
import pickle
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

import numpy as np
import pandas as pd
from sklearn import compose, datasets, linear_model, neural_network, pipeline, preprocessing

import backjit as bj
import backjit.sklearn as twins

from .workloads import Workload

Case = tuple[str, Callable[[], object], Callable[[], object]]
"""A name, scikit-learn's call, and ours."""


def estimator_pair(name: str, epochs: int, **options: object) -> list:
    if name == "Perceptron":
        return [module.Perceptron(max_iter=epochs, tol=None, **options) for module in (linear_model, twins)]
    settings = {"max_iter": epochs, "n_iter_no_change": epochs, "random_state": 0} | options
    return [getattr(module, name)(**settings) for module in (neural_network, twins)]


def both(name: str, pair: list, method: str, *arguments: object) -> Case:
    return name, *(lambda each=each: getattr(each, method)(*arguments) for each in pair)


def estimators(fashion: Path | None) -> Iterator[Case]:
    tables = {
        "iris": (*datasets.load_iris(return_X_y=True), 200),
        "digits": (*datasets.load_digits(return_X_y=True), 50),
        "20,000 × 50": (*datasets.make_classification(20_000, 50, n_informative=9, n_classes=5, random_state=0), 10),
        "sparse text": (*Workload(5_000, (20_000, 20), 0, 0, non_zeros=50).data(), 3),
    }
    if fashion:
        images, labels = (
            gzip.decompress((fashion / f"train-{name}-ubyte.gz").read_bytes())
            for name in ("images-idx3", "labels-idx1")
        )
        tables["Fashion-MNIST"] = (
            np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784) / 255,
            np.frombuffer(labels, np.uint8, offset=8),
            3,
        )
    for table, (X, y, epochs) in tables.items():
        for name in ("Perceptron", "MLPClassifier", "MLPRegressor"):
            pair = estimator_pair(name, epochs)
            yield both(f"{table}, {name}.fit", pair, "fit", X, y)
            yield both(f"{table}, {name}.predict", pair, "predict", X)


def others(_: object) -> Iterator[Case]:
    for rows, epochs in ((100, 10), (1_000_000, 1)):
        yield from ((f"{rows:,} rows, {name}", *calls) for name, *calls in _others_at(rows, epochs))


def _others_at(rows: int, epochs: int) -> Iterator[Case]:
    X, y = Workload(rows, (20, 4), 0, 0).data()
    frame = pd.DataFrame(X).add_prefix("x")
    net = estimator_pair("MLPClassifier", epochs)
    line = estimator_pair("Perceptron", epochs)
    layers = [bj.Dense(100, "relu"), bj.Dense(4)]
    options = {"loss": "cross_entropy", "epochs": epochs, "batch_size": 200}
    forms = {
        "float64": X.astype(float),
        "uint8": (X * 9 + 99).astype(np.uint8),
        "float16": X.astype(np.float16),
        "a frame": frame,
    }
    for form, held in forms.items():
        dtype = "float64" if form == "float64" else "float32"
        yield (
            f"train on {form}",
            lambda X=held: net[0].fit(X, y),
            lambda X=held, dtype=dtype: bj.train(layers, X, y, dtype=dtype, **options),
        )
    yield "train_perceptron", lambda: line[0].fit(X, y), lambda: bj.train_perceptron(X, y, epochs=epochs)
    yield both(
        "MLPClassifier.fit with early stopping",
        estimator_pair("MLPClassifier", epochs, early_stopping=True),
        "fit",
        X,
        y,
    )
    yield both("MLPClassifier.fit by L-BFGS", estimator_pair("MLPClassifier", epochs, solver="lbfgs"), "fit", X, y)
    yield both("Perceptron.fit with L1", estimator_pair("Perceptron", epochs, penalty="l1"), "fit", X, y)
    for name, pair in (("MLPClassifier", net), ("Perceptron", line)):
        yield both(f"{name}.fit on a frame", pair, "fit", frame, y)
        yield both(f"{name}.partial_fit", pair, "partial_fit", frame, y)
        yield both(f"{name}.score", pair, "score", frame, y)
    yield both("MLPClassifier.predict_proba", net, "predict_proba", frame)
    model = bj.train(layers, X, y, **options)
    (W, b) = (net[0].coefs_[0], net[0].intercepts_[0])
    yield "transform, beside NumPy", lambda: np.maximum(X @ W + b, 0), lambda: model.transform(X)

    table = frame.assign(kind=np.array(list("abcdefg"))[np.arange(rows) % 7])
    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(), ["kind"]), remainder=preprocessing.StandardScaler()
    )
    pair = [pipeline.make_pipeline(columns, neural_network.MLPClassifier(random_state=0)), twins.NetClassifier()]
    yield both("train_mlp beside a pipeline, each with its own epochs", pair, "fit", table, y)
    yield both("its predict", pair, "predict", table)

    width = round(rows**0.5)
    wide = estimator_pair("MLPClassifier", 1, hidden_layer_sizes=(width, width))[0].fit(X[:100], y[:100])
    model = bj.train([bj.Dense(width), bj.Dense(width), bj.Dense(4)], X[:100], y[:100], **options)
    with TemporaryDirectory() as folder:
        theirs = Path(folder, "theirs")
        ours = Path(folder, "ours")
        yield (
            "save as many weights, beside pickle",
            lambda: theirs.write_bytes(pickle.dumps(wide)),
            lambda: model.save(ours),
        )
        yield "load them", lambda: pickle.loads(theirs.read_bytes()), lambda: bj.load(ours)


def best_times(calls: tuple[Callable[[], object], ...]) -> list[float]:
    """The first turn compiles. It counts only if it is so long that compiling is nothing beside it."""
    times = [[] for _ in calls]
    start = perf_counter()
    while len(times[0]) < 4 and (perf_counter() - start < 20 or not times[0]):
        for call, taken in zip(calls, times, strict=True):
            sleep(0.15)  # idle threads spin for a while
            turn = [perf_counter()]
            while turn[-1] - turn[0] < 0.02:
                call()
                turn.append(perf_counter())
            taken.append(np.diff(turn).min())
    return [min(taken) for taken in times]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("group", choices=["estimators", "others"])
    parser.add_argument("--fashion", type=Path, help="the folder of Fashion-MNIST's gzipped files")
    arguments = parser.parse_args()
    ratios = []
    warnings.simplefilter("ignore")  # nothing converges in so few epochs
    print("| call | scikit-learn | backjit | speed-up |\n| --- | ---: | ---: | ---: |")
    for name, *calls in globals()[arguments.group](arguments.fashion):
        theirs, ours = best_times(calls)
        ratios.append(theirs / ours)
        print(f"| {name} | {theirs * 1e3:,.2f} ms | {ours * 1e3:,.2f} ms | {ratios[-1]:.1f}x |", flush=True)
    print(f"\nGeometric mean: {geometric_mean(ratios):.1f}x")
