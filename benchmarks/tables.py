"""`train_mlp` beside scikit-learn's MLP and boosting, all at their defaults: python -m benchmarks.tables FILE ...

Each CSV file has a column `target`, and a column `split` that says "test" for the test rows. The error is the share of
wrong labels, or the root mean squared error over the targets' deviation.
"""

import argparse
import warnings
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import backjit as bj


def with_sklearn(X: pd.DataFrame, y: pd.Series, regresses: bool) -> object:
    numbers = (
        "numbers",
        make_pipeline(SimpleImputer(), StandardScaler()),
        make_column_selector(dtype_include="number"),
    )
    columns = ColumnTransformer([numbers], remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False))
    regressor = TransformedTargetRegressor(MLPRegressor(random_state=0), transformer=StandardScaler())
    return make_pipeline(columns, regressor if regresses else MLPClassifier(random_state=0)).fit(X, y)


def with_boosting(X: pd.DataFrame, y: pd.Series, regresses: bool) -> object:
    return (HistGradientBoostingRegressor if regresses else HistGradientBoostingClassifier)(random_state=0).fit(X, y)


def with_backjit(X: pd.DataFrame, y: pd.Series, regresses: bool) -> object:
    return bj.train_mlp(X, y, task="regression" if regresses else "classification", progress=False)


def measure(path: Path, regresses: bool) -> list[tuple[float, float]]:
    """Each library's error and seconds."""
    X = pd.read_csv(path)
    tested = X.pop("split") == "test"
    y = X.pop("target")
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    results = []
    for train in (with_backjit, with_sklearn, with_boosting, with_backjit):  # the first compiles
        start = perf_counter()
        model = train(X[~tested], y[~tested], regresses)
        seconds = perf_counter() - start
        score = model.score(X[tested], y[tested])
        results.append(((1 - score) ** (0.5 if regresses else 1), seconds))
    return results[1:]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", nargs="*", type=Path, help="files whose targets are classes")
    parser.add_argument("--regress", nargs="*", type=Path, default=[], help="files whose targets are quantities")
    arguments = parser.parse_args()
    found = []
    warnings.simplefilter("ignore")  # scikit-learn's MLP seldom converges
    print("| table | MLP | boosting | backjit |\n| --- | ---: | ---: | ---: |")
    for path in arguments.labels + arguments.regress:
        found.append(measure(path, path in arguments.regress))
        cells = " | ".join(f"{error:.4f} in {seconds:.2f} s" for error, seconds in found[-1])
        print(f"| {path.name.split('.')[0]} | {cells} |", flush=True)
    mlp, boosting, ours = np.log(np.add(found, (0.01, 0))).mean(axis=0)
    for name, theirs in {"the MLP's": mlp, "boosting's": boosting}.items():
        print("Over {}: error + 0.01 {:.3f}, time {:.2f}".format(name, *np.exp(ours - theirs)))
