"""Random architectures, shapes, dtypes, batch sizes and thread counts, against the oracle. Damaged sparse matrices."""

from contextlib import suppress

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import backjit as bj
from backjit.cpu.kernels.shuffle import shuffled
from tests.helpers import assert_close, blobs, fit, random_weights
from tests.reference import network as reference

SIZES = st.one_of(st.integers(1, 40), st.sampled_from([63, 64, 65, 131]))
LAYERS = st.lists(st.builds(bj.Dense, SIZES, st.sampled_from([None, "relu", "sigmoid"])), max_size=3)
FORMS = st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array, lambda X: X[::-1].copy()[::-1]])


@settings(max_examples=150)
@given(
    hidden=LAYERS,
    sizes=st.tuples(SIZES, SIZES, SIZES, SIZES),
    held=st.sampled_from([np.uint8, np.int64, np.float32, np.float64]),
    form=FORMS,
    dtype=st.sampled_from(["float32", "float64"]),
    threads=st.sampled_from([None, 1, 2, 3]),
)
def test_training_follows_the_oracle(hidden, sizes, held, form, dtype, threads):
    (rows, width, outputs, batch_size), rng = sizes, np.random.default_rng(sizes)
    layers, optimizer = [*hidden, bj.Dense(outputs)], bj.SGD(1e-4, 0.9)
    X, y, weights = rng.integers(0, 3, (rows, width)).astype(held), rng.random((rows, outputs)), rng.uniform(1, 2, rows)
    options = {
        "initial_weights": (start := random_weights(rng, width, layers)),
        "sample_weight": weights,
        "dtype": dtype,
    }
    model = fit(
        form(X),
        y,
        layers,
        loss="squared",
        optimizer=optimizer,
        epochs=2,
        batch_size=batch_size,
        threads=threads,
        **options,
    )
    orders, tolerance = shuffled(rows, 0, 0, 2), 1e-4 if dtype == "float32" else 1e-11
    expected, losses = reference.train(
        layers, start, X, y, "squared", optimizer, orders, batch_size, weights / weights.mean()
    )
    assert_close(model.weights, expected, tolerance)
    assert_close(model.history["loss"], losses, tolerance)
    assert_close(
        model.predict(form(X)).reshape(rows, -1), reference.forward(layers, expected, X)[0][-1], 10 * tolerance
    )


@settings(max_examples=600)
@given(
    form=st.sampled_from(["csr", "csc", "coo", "bsr", "lil", "dia"]),
    part=st.integers(0, 2),
    place=st.integers(0, 99),
    damage=st.sampled_from([-1, -(2**31), 0, 1, 5, 6, 12, 13, 2**31 - 1, "cut", "float", "wide"]),
    looked_at=st.booleans(),
)
def test_a_damaged_sparse_matrix_is_refused_or_read_within_bounds(form, part, place, damage, looked_at):
    X, y = blobs(12, 6)
    matrix = sparse.csr_array(X * (X > 0))
    matrix = matrix.tobsr((2, 3)) if form == "bsr" else matrix.asformat(form)
    models = fit(matrix, y, epochs=0), bj.train_perceptron(matrix, y, epochs=0)
    if looked_at:
        getattr(matrix, "has_canonical_format", None)  # SciPy remembers the answer
    name = {"coo": ("row", "col", "data"), "lil": ("rows", "rows", "data"), "dia": ("offsets", "offsets", "data")}.get(
        form, ("indices", "indptr", "data")
    )[part]
    array = getattr(matrix, name)
    if form == "lil":
        if (cells := array[place % 12]) and damage != "wide":
            cells[-1:] = [] if damage == "cut" else [0.5 if damage == "float" else damage]
    elif isinstance(damage, int):
        array.flat[place % array.size] = damage
    else:
        array = array[:-1] if damage == "cut" else array.astype(float if damage == "float" else np.int64)
        if form == "coo" and part < 2:
            matrix.coords = (array, matrix.col) if part == 0 else (matrix.row, array)
        else:
            setattr(matrix, name, array)
    for model in models:
        with suppress(ValueError, bj.DivergenceError):
            assert np.isfinite(model.update(matrix, y).decision_function(matrix)).all()
