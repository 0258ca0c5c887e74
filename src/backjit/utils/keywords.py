"""Errors that give backjit's word for a keyword of Keras, PyTorch or scikit-learn."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps

RATE = "optimizer=bj.Adam(rate); learning_rate= in train_mlp; rate= in train_perceptron"
OURS = {
    "lr": RATE,
    "learning_rate": RATE,
    "learning_rate_init": RATE,
    "validation_split": "validation=0.1",
    "validation_fraction": "validation=0.1",
    "validation_data": "validation=(X, y)",
    "early_stopping": "validation=0.1, patience=10",
    "callbacks": "callback=",
    "metrics": "metric=",
    "criterion": "loss=",
    "loss_fn": "loss=",
    "weight_decay": "l2=, or optimizer=bj.AdamW(weight_decay=)",
    "momentum": "optimizer=bj.SGD(rate, momentum)",
    "max_iter": "epochs=",
    "max_epochs": "epochs=",
    "num_epochs": "epochs=",
    "n_epochs": "epochs=",
    "bptt": "truncate=",
    "verbose": "progress=",
    "random_state": "seed=",
    "n_jobs": "threads=",
    "num_workers": "threads=",
    "hidden_layer_sizes": "layers, or hidden= in train_mlp",
}


def refuse_foreign(keywords: Iterable[str]) -> None:
    for name in keywords:
        if name in OURS:
            raise TypeError(f"there is no keyword {name!r} here: use {OURS[name]}")


def refuse_unknown(
    name: str, keywords: Iterable[str], function: Callable[..., object], fixed: Iterable[str] = ()
) -> None:
    """For the function of this name, which passes on the keyword-only arguments of another, but for some fixed ones."""
    parameters = inspect.signature(function).parameters.values()
    known = {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}
    unknown = sorted(set(keywords) - known.difference(fixed))
    refuse_foreign(unknown)
    if unknown:
        raise TypeError(f"{name} has no keyword {unknown[0]!r}")


def translates_keywords[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    own = inspect.signature(function).parameters.keys()

    @wraps(function)
    def checked(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        refuse_foreign(keywords.keys() - own)
        return function(*arguments, **keywords)

    return checked
