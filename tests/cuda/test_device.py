"""`device="cuda"` against the oracle and the CPU. It runs on a GPU, or in the simulator from `test_without_gpu.py`."""

import math
import pickle
import sys
from dataclasses import dataclass
from functools import partialmethod
from types import SimpleNamespace

import numpy as np
import pytest
from numba import config
from scipy import sparse

import backjit as bj
from backjit.activations import ACTIVATIONS
from backjit.cpu.kernels.shuffle import shuffled
from backjit.graph import slices
from tests import machines, sequences
from tests.helpers import LAYERS, assert_close, assert_same_bits, blobs, fit, flat, python, random_weights, table
from tests.images import EVERY_KIND, RESIDUAL, SPREAD_OUT, check_against_the_oracle, images_seen, untrained
from tests.reference import network as reference
from tests.reference import perceptron as perceptron_reference

try:
    from backjit.cuda.card import count_cards, open_card

    CARD = open_card(0)
except bj.DeviceError as error:
    pytest.skip(str(error), allow_module_level=True)

from backjit.cuda.card import Card
from backjit.cuda.feed import Feed
from backjit.cuda.lowering.products import Product
from backjit.cuda.programs import Persistent
from backjit.cuda.tuning import TILES, TUNING
from backjit.optimizers import Optimizer, Rule

SIMULATED = bool(config.ENABLE_CUDASIM)
TOLERANCE = {"float32": 3e-5, "float64": 1e-11}
X, Y = blobs(11, 5, 3)
GUARD = 64
STRIDED = [bj.Conv2D(2, 1), bj.Conv2D(3, (3, 4), "sigmoid", 2, "same"), *EVERY_KIND[-2:]]


@pytest.fixture(autouse=True)
def poisoned_memory(monkeypatch):
    """New memory is NaN or −1, and lies between guards that must stay so."""
    original, guards = Card.empty, []

    def empty(card, size, dtype):
        size = max(1, size)
        whole = original(card, size + 2 * GUARD, dtype)
        whole.copy_to_device(np.full(whole.size * np.dtype(dtype).itemsize, 0xFF, np.uint8).view(dtype))
        guards.extend([whole[:GUARD], whole[GUARD + size :]])
        return whole[GUARD : GUARD + size]

    monkeypatch.setattr(Card, "empty", empty)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(2e-5)  # the simulator's barriers spin
    yield
    sys.setswitchinterval(interval)
    with CARD:
        assert all((guard.copy_to_host().view(np.uint8) == 0xFF).all() for guard in guards), (
            "a kernel wrote out of bounds"
        )


@pytest.fixture(params=["persistent", "tiled"])
def regime(request, monkeypatch):
    if request.param == "tiled":
        monkeypatch.setattr(TUNING, "persistent_multiplies", 0)


def check_training(rows, widths, batch_size, dtype="float32", tolerance=None, epochs=2, **options):
    """Sigmoids, since sigmoid(0) is not 0 and so shows any padding that leaks into a sum."""
    rng = np.random.default_rng(rows)
    layers = [*(bj.Dense(units, "sigmoid") for units in widths[1:-1]), bj.Dense(widths[-1])]
    X, y = rng.standard_normal((rows, widths[0])).astype(np.float32), rng.integers(0, widths[-1], rows)
    start, optimizer = random_weights(rng, widths[0], layers), options.pop("optimizer", bj.SGD(0.5, momentum=0.5))
    options |= {"optimizer": optimizer, "batch_size": batch_size, "initial_weights": start, "dtype": dtype}
    model = fit(X, y, layers, epochs=epochs, classes=range(widths[-1]), device="cuda", **options)
    targets, orders = np.eye(widths[-1])[y], shuffled(rows, 0, 0, epochs)
    expected, losses = reference.train(layers, start, X, targets, "cross_entropy", optimizer, orders, batch_size)
    assert_close(flat(model.weights) - flat(start), flat(expected) - flat(start), tolerance or TOLERANCE[dtype])
    assert_close(model.history["loss"], losses, tolerance or TOLERANCE[dtype])
    return model


@pytest.mark.parametrize(
    ("rows", "widths", "batch_size", "dtype"),
    [
        (3, (1, 2), 1, "float32"),
        (13, (7, 9, 3), 5, "float32"),
        (17, (9, 1, 17, 2), 17, "float64"),
        (9, (8, 16, 8), 8, "float32"),
    ],
)
def test_steps_match_the_oracle(regime, rows, widths, batch_size, dtype):
    check_training(rows, widths, batch_size, dtype)


@pytest.mark.parametrize("optimizer", [bj.SGD(0.1), bj.SGD(0.1, 0.9, nesterov=True), bj.Adam(0.01)], ids=repr)
def test_each_optimizer(regime, optimizer):
    check_training(7, (3, 4, 2), 3, "float64", optimizer=optimizer)


@pytest.mark.parametrize("resident", [1, 3])
def test_the_persistent_kernel_wherever_its_state_is(resident, monkeypatch):
    monkeypatch.setattr(Persistent, "states_that_fit", lambda *_: resident)
    check_training(7, (3, 4, 2), 3, "float64", optimizer=bj.Adam(0.01))


def remembers_much(xp, gradient, state, coefficients):
    """Each of six memories follows the one before it, and all have a say in the step."""
    weight, *memories = state
    memories = [0.5 * own + before for own, before in zip(memories, [gradient, *memories], strict=False)]
    step = sum(factor * memory for factor, memory in zip(coefficients[2:], memories, strict=True))
    return weight - coefficients[0] * (coefficients[1] * gradient + step), *memories


@dataclass(frozen=True)
class Elephant(Optimizer):
    rule = Rule(remembers_much, states=7, coefficients=8)

    def coefficients(self, rate, steps):
        return rate, 1.0, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1


def test_a_rule_with_many_states_and_coefficients(regime):
    options = {"optimizer": Elephant(0.01), "dtype": "float64", "epochs": 2, "batch_size": 3}
    on_gpu, on_cpu = (fit(X, Y, [bj.Dense(3)], device=device, **options) for device in ("cuda", "cpu"))
    assert_close(on_gpu.weights, on_cpu.weights, 1e-12)


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("tile", range(len(TUNING.tiles)))
def test_each_of_the_tiles_whole_and_in_parts(tile, parts, monkeypatch):
    monkeypatch.setattr(TUNING, "persistent_multiplies", 0)
    monkeypatch.setattr(Product, "cheapest_cut", lambda *_: (TUNING.tiles[tile], parts))
    check_training(*((19, (17, 19, 3), 19) if SIMULATED else (151, (259, 131, 65, 3), 131)), epochs=1)
    check_against_the_oracle(STRIDED, (6, 5), 2, 3e-5, dtype="float32", device="cuda")


def test_a_deep_product_with_few_tiles_is_spread_over_the_card():
    net = SimpleNamespace(card=SimpleNamespace(processors=132), precision=None, optimizer_state=np.zeros(1, "f4"))
    product = Product(None, 0, None, (128, 128, 785) if not SIMULATED else (32, 32, 785))
    tile, parts = product.cheapest_cut(net)
    assert 100 <= parts * product.tiles(tile) <= 132
    assert Product(None, 0, None, (4096, 4096, 4096)).cheapest_cut(net) == (TUNING.tiles[-1], 1)


@pytest.mark.skipif(not SIMULATED, reason="on a GPU every test has these shapes")
@pytest.mark.parametrize(("tile", "precision"), [(0, None), (1, None), (2, None), (2, "tf32")])
def test_a_real_cards_tiles(tile, precision, monkeypatch):
    monkeypatch.setattr(Product, "cheapest_cut", lambda *_: (TILES[tile], 1))
    height, width = TILES[tile].size
    layers, rng = [bj.Dense(width - 3)], np.random.default_rng(0)
    rows, start = rng.standard_normal((height - 1, 14)), random_weights(rng, 14, layers)
    monkeypatch.setattr(TUNING, "warp", 1)  # writing so many rows' predictions is not what is tested
    model = fit(
        rows,
        rows @ start[0][0],
        layers,
        loss="squared",
        epochs=0,
        initial_weights=start,
        precision=precision,
        device="cuda",
    )
    assert_close(model.predict(rows), rows @ start[0][0] + start[0][1], 2e-3 if precision else 1e-6)


@pytest.mark.parametrize(("precision", "tolerance"), [("tf32", 3e-3), ("bfloat16", 3e-2)])
def test_tensor_cores(precision, tolerance, monkeypatch):
    monkeypatch.setattr(TUNING, "persistent_multiplies", 0)
    problem = (9, (17, 7, 3), 9) if SIMULATED else (150, (131, 75, 65, 3), 110)
    rounded = check_training(*problem, tolerance=tolerance, epochs=1, precision=precision)
    assert np.abs(flat(rounded.weights) - flat(check_training(*problem, epochs=1).weights)).max() > 1e-6


def test_batches_in_slices_and_data_in_windows(monkeypatch):
    monkeypatch.setattr(TUNING, "persistent_multiplies", 0)
    monkeypatch.setattr(TUNING, "slice_rows", 3)
    whole = check_training(11, (3, 4, 2), 7)
    monkeypatch.setattr(Card, "free_bytes", lambda _: 600)
    assert_same_bits(whole, check_training(11, (3, 4, 2), 7))


def test_data_larger_than_the_card_changes_no_bit(monkeypatch):
    def run():
        options = {"epochs": 2, "sample_weight": 1 + Y, "device": "cuda"}
        perceptrons = [bj.train_perceptron(form(X), Y, **options) for form in (np.asarray, sparse.csr_array)]
        return [
            (flat(m.weights).tobytes(), m.history, m.predict(X).tolist())
            for m in [fit(X, Y, batch_size=2, **options), *perceptrons]
        ]

    whole = run()
    monkeypatch.setattr(Card, "free_bytes", lambda _: 700)
    assert run() == whole


def test_every_activation_and_dense_targets(regime):
    layers = [bj.Dense(2, name) for name in ACTIVATIONS]
    options = {"loss": "squared", "dtype": "float64", "batch_size": 4, "epochs": 1, "optimizer": bj.SGD(0.5)}
    on_gpu, on_cpu = (fit(X[:4], X[:4, :2], layers, device=device, **options) for device in ("cuda", "cpu"))
    assert_close(on_gpu.weights, on_cpu.weights, 1e-12)


@pytest.mark.parametrize(
    ("loss", "y", "units"),
    [
        ("cross_entropy", Y, 3),
        ("cross_entropy", np.eye(3)[Y], 3),
        ("binary_cross_entropy", Y == 1, 1),
        ("binary_cross_entropy", np.eye(3)[Y], 3),
    ],
)
def test_the_same_calls_give_the_cpus_results(loss, y, units):
    rows = X.astype(float) * [1, 100, 1, 1, 1] + [0, 1.7e9, 0, 0, 0]
    options = {"loss": loss, "scaling": "standard", "sample_weight": np.arange(11), "epochs": 1, "batch_size": 4}
    on_gpu, on_cpu = (
        fit(rows, y, [bj.Dense(4, "relu"), bj.Dense(units)], device=d, **options) for d in ("cuda", "cpu")
    )
    for method in ("predict_proba", "decision_function", "transform"):
        assert_close(getattr(on_gpu, method)(rows), getattr(on_cpu, method)(rows), 1e-5)
    np.testing.assert_array_equal(on_gpu.predict(rows), on_cpu.predict(rows))
    assert on_gpu.history["accuracy"] == pytest.approx(on_cpu.history["accuracy"])
    for found, expected in zip(on_gpu.gradients(rows, y), on_cpu.gradients(rows, y), strict=True):
        assert_close(found, expected, 1e-5)


def test_float32_rows_are_centred_without_loss():
    rows = (X * 4 + 2**24).astype(np.float32)
    on_gpu, on_cpu = (fit(rows, Y, scaling="standard", epochs=0, device=device) for device in ("cuda", "cpu"))
    assert_close(on_gpu.decision_function(rows), on_cpu.decision_function(rows), 1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {"rule": "classic"}),
        (3, {"rule": "averaged", "margin": 0.05}),
        (3, {"rule": "auto", "joint": True, "l1": 0.2, "l2": 1}),
        (3, {"rule": "delta", "l2": 0.5}),
    ],
)
@pytest.mark.parametrize("shared_bytes", [48 << 10, 24])
def test_perceptrons_match_the_oracle(form, classes, options, shared_bytes, monkeypatch):
    monkeypatch.setattr(CARD, "shared_bytes", shared_bytes)
    rng, rows, width = np.random.default_rng(1), *((7, 5) if SIMULATED else (203, 71))
    X, y = rng.standard_normal((rows, width)) * (rng.random((rows, width)) < 0.5), np.arange(rows) % classes
    expected, mistakes = perceptron_reference.train(X, y, shuffled(rows, 0, 0, 2), rate=0.01, **options)
    ours = {name: value for name, value in options.items() if name != "joint"} | {
        "multiclass": "joint" if "joint" in options else "ovr"
    }
    model = bj.train_perceptron(
        form(X), y, learning_rate=0.01, epochs=2, scaling=None, dtype="float64", device="cuda", **ours
    )
    assert_close(table(model), expected, 1e-9)
    assert model.history["mistakes"] == mistakes
    assert_close(model.decision_function(form(X)).reshape(rows, -1), X @ expected[:-1] + expected[-1], 1e-9)


@pytest.mark.parametrize("rule", ["auto", "averaged"])
def test_a_perceptron_stops_where_the_cpus_does(rule):
    gate = [[0, 0], [0, 1], [1, 0], [1, 1]]
    on_gpu, on_cpu = (bj.train_perceptron(gate, [0, 1, 1, 1], rule=rule, epochs=6, device=d) for d in ("cuda", "cpu"))
    assert on_gpu.history == on_cpu.history
    assert len(on_gpu.history["mistakes"]) < 6
    assert_close(on_gpu.weights, on_cpu.weights, 1e-6)


@pytest.mark.parametrize("kind", ["network", "perceptron"])
def test_a_model_goes_on_learning_on_the_other_device(kind):
    rows = X if kind == "network" else sparse.csr_array(X)
    start = fit(X, Y, epochs=1, batch_size=4) if kind == "network" else bj.train_perceptron(rows, Y, epochs=1, l1=0.01)
    moved = pickle.loads(pickle.dumps(start.to("cuda").update(rows, Y[::-1])))
    assert (start.device, moved.device) == ("cpu", "cuda")
    assert_close(moved.to("cpu").update(rows, Y).weights, start.update(rows, Y[::-1]).update(rows, Y).weights, 1e-5)
    assert moved.update(rows[:1], [7]).classes.tolist() == [0, 1, 2, 7]


def test_validation_returns_the_best_epoch():
    options = {"validation": (X, np.roll(Y, 1)), "optimizer": bj.Adam(0.1), "epochs": 2}
    on_gpu, on_cpu = (fit(X, Y, device=device, **options) for device in ("cuda", "cpu"))
    assert_close(on_gpu.history["validation_loss"], on_cpu.history["validation_loss"], 1e-4)
    assert_close(on_gpu.weights, on_cpu.weights, 1e-4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # from the simulator's arithmetic
def test_bad_values_and_divergence(regime):
    spoilt, model = X.copy(), fit(X, Y, epochs=0, device="cuda")
    spoilt[6, 2], before = np.inf, flat(model.weights)
    for attempt in (
        lambda: fit(spoilt, Y, epochs=1, device="cuda"),
        lambda: model.predict(spoilt),
        lambda: model.update(spoilt, Y),
    ):
        with pytest.raises(ValueError, match="X at row 6, column 2 is infinite"):
            attempt()
    np.testing.assert_array_equal(flat(model.weights), before)
    with pytest.raises(bj.DivergenceError):
        fit(X, Y[::-1], epochs=1, optimizer=bj.Adam(1e6), device="cuda")


class Foreign:
    """A view of an array on the card, which shows nothing but the interface."""

    def __init__(self, array, view=lambda array: array):
        host, self._base = view(array), array.copy()
        if not SIMULATED:
            with CARD:
                self._base = CARD.upload(array)
        start = self._base.ctypes.data if SIMULATED else self._base.__cuda_array_interface__["data"][0]
        data = (start + host.ctypes.data - array.ctypes.data, False)
        self.__cuda_array_interface__ = host.__array_interface__ | {"data": data, "version": 2}


@pytest.mark.parametrize("view", [lambda a: a[:11, :5], lambda a: a.T[:11, 1:6], lambda a: a[::-2, ::-3][:, :5]])
def test_arrays_on_the_card_go_in_without_a_copy(view, monkeypatch):
    array = np.random.default_rng(0).standard_normal((22, 15)).astype(np.float32)
    options = {"epochs": 1, "scaling": "robust", "device": "cuda"}
    expected, rows, labels = fit(view(array), Y, **options), Foreign(array, view), Foreign(Y)
    answers, write = expected.predict(view(array)), Card.write

    def write_no_rows(card, target, host, start=0):
        assert host.shape != (11, 5)
        write(card, target, host, start)

    monkeypatch.setattr(Card, "write", write_no_rows)
    model = fit(rows, labels, **options)
    assert_same_bits(model, expected)
    np.testing.assert_array_equal(model.predict(rows), answers)
    with pytest.raises(TypeError, match="X is on a GPU, but the model is on the CPU"):
        model.to("cpu").predict(rows)


@pytest.mark.skipif(SIMULATED, reason="needs a GPU")
@pytest.mark.parametrize("library", ["cupy", "torch", "numba.cuda"])
def test_other_libraries_arrays(library):
    module = pytest.importorskip(library)
    if library == "torch" and not module.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    move = {"cupy": "asarray", "numba.cuda": "to_device"}.get(library)
    rows, labels = (getattr(module, move)(array) if move else module.tensor(array).cuda() for array in (X, Y))
    assert_same_bits(fit(rows, labels, device="cuda"), fit(X, Y, device="cuda"))


def test_a_run_of_steps_only_launches(regime, monkeypatch):
    from backjit.cuda.chains import Chain

    for kind in (Persistent, Chain):

        def guarded(program, first, stop, run=kind.run):
            with pytest.MonkeyPatch.context() as patch:
                for verb in ("empty", "write", "read", "copy"):
                    patch.setattr(Card, verb, None)
                run(program, first, stop)

        monkeypatch.setattr(kind, "run", guarded)
    check_training(7, (3, 4, 2), 3)


def test_small_calls_allocate_nothing_once_warm(regime, monkeypatch):
    models = [fit(X, Y, epochs=0, scaling="standard", device=device) for device in ("cuda", "cpu")]
    for row in range(6):
        if row == 3:
            monkeypatch.setattr(Card, "empty", None)
        on_gpu, on_cpu = (model.update(X[[row]], Y[[row]]).decision_function(X[[-row]]) for model in models)
        assert_close(on_gpu, on_cpu, 1e-4)


def test_a_perceptron_predicts_with_what_it_has_just_learned():
    models = [bj.train_perceptron(X, Y, epochs=1, device=device) for device in ("cuda", "cpu")]
    for row in range(4):
        on_gpu, on_cpu = (model.update(X[[row]], Y[[row + 1]]).decision_function(X[:2]) for model in models)
        assert_close(on_gpu, on_cpu, 1e-5)


@pytest.mark.skipif(count_cards() < 2 or SIMULATED, reason="needs two GPUs")
def test_two_cards_leave_the_callers_context_alone():
    code = """
        from cuda.bindings import driver
        from tests.helpers import *
        from backjit.cuda import card
        driver.cuInit(0)
        _, own = driver.cuDevicePrimaryCtxRetain(int(sys.argv[1]))
        driver.cuCtxSetCurrent(own)
        _, address = driver.cuMemAlloc(64)
        opened, card.Card.__init__ = card.Card.__init__, None
        card.card_holding(int(address))
        card.Card.__init__ = opened
        X, y = blobs(11)
        for train in (fit, bj.train_perceptron):
            models = [train(X, y, epochs=2, device=device) for device in ("cuda:1", "cuda:0")]
            assert_same_bits(*models)
            assert models[0].update(X, y).predict(X).tolist() == models[1].update(X, y).predict(X).tolist()
            assert int(driver.cuCtxGetCurrent()[1]) == int(own)
    """
    for callers_card in (0, 1):
        python(code, callers_card)


@pytest.mark.parametrize("shared", [{}, {"scaling": "standard", "sample_weight": 1 + Y}])
def test_many_nets_share_one_grid(shared, monkeypatch):
    runs = [{"seed": seed, "rows": np.arange(11) != seed, "optimizer": bj.Adam(0.01 * (1 + seed))} for seed in range(3)]
    shared = shared | {"loss": "cross_entropy", "epochs": 2, "batch_size": 5, "device": "cuda"}
    grids = []
    launch = Card.launch
    alone = [bj.train(LAYERS, X, Y, **shared, **run) for run in runs]
    monkeypatch.setattr(Card, "launch", lambda card, *given: grids.append(given[0].blocks) or launch(card, *given))
    *models, failure = bj.train_many(LAYERS, X, Y, [*runs, runs[0] | {"optimizer": bj.Adam(1e6)}], **shared)
    assert grids[0] == 4
    assert isinstance(failure, bj.DivergenceError)
    for model, expected in zip(models, alone, strict=True):
        assert_same_bits(model, expected)


def test_many_nets_keep_their_labels_where_the_card_holds_only_some_rows(monkeypatch):
    rows, y = blobs(400, 5, 3)
    runs = [{"seed": seed, "rows": np.arange(400) // 6 == 20 + seed} for seed in range(2)]
    shared = {"loss": "cross_entropy", "epochs": 1, "batch_size": 3, "device": "cuda"}
    alone = [bj.train(LAYERS, rows, y, **shared, **run) for run in runs]
    monkeypatch.setattr(Feed, "load", partialmethod(load_as_if_too_large, Feed.load))
    for model, expected in zip(bj.train_many(LAYERS, rows, y, runs, **shared), alone, strict=True):
        assert_same_bits(model, expected)


def load_as_if_too_large(feed, load, data, rows_wanted):
    load(feed, data, rows_wanted=0)


SWISH = bj.CustomActivation(
    lambda z: z * math.atan(z) if z > 0 else z, lambda z: math.atan(z) + z / (1 + z * z) if z > 0 else 1
)
NORMED = [
    bj.Dropout(0.2),
    bj.BatchNorm(),
    bj.Dense(4),
    bj.BatchNorm(),
    bj.Activation("tanh"),
    bj.Dropout(0.3),
    bj.Dense(3),
    bj.LayerNorm(),
]


@pytest.mark.parametrize(
    "options",
    [
        *({"optimizer": kind()} for kind in (bj.Adagrad, bj.Adadelta, bj.RMSprop, bj.AdaMax, bj.Nadam)),
        {"optimizer": bj.AdamW(bj.schedules.one_cycle(0.1), amsgrad=True)},
        {"optimizer": bj.LBFGS(), "l2": 0.1},
        {"l1": 0.01, "l2": 0.1, "clip_norm": 0.5, "optimizer": bj.SGD(0.1), "slice_rows": 2},
        {"layers": NORMED, "optimizer": bj.SGD(0.1)},
        {
            "layers": [bj.Dense(4), bj.LayerNorm(), bj.Dropout(0.5), bj.Dense(3)],
            "slice_rows": 2,
            "optimizer": bj.SGD(0.1),
        },
        {"layers": [bj.Dense(4, SWISH), bj.Dense(3)], "loss": "hinge"},
        {"layers": [bj.Dense(1)], "loss": "poisson"},
        {"layers": [bj.Dense(1)], "loss": bj.Quantile(0.3)},
        {"sparse": True, "scaling": "standard", "slice_rows": 2},
    ],
    ids=lambda options: repr(options)[:60],
)
@pytest.mark.filterwarnings("ignore:overflow encountered")  # the simulator's hashes wrap around, as they should
def test_everything_that_descent_has_gives_the_cpus_results(options, monkeypatch):
    options = {"epochs": 2, "batch_size": 5, "dtype": "float64"} | options
    monkeypatch.setattr(TUNING, "slice_rows", options.pop("slice_rows", TUNING.slice_rows))
    rows, y = sparse.csr_array(X[:6] * (X[:6] > 0)) if options.pop("sparse", False) else X[:6], Y[:6]
    on_gpu, on_cpu = (fit(rows, y, device=device, **options) for device in ("cuda", "cpu"))
    assert_close(on_gpu.weights, on_cpu.weights, 1e-9)
    assert_close(on_gpu.history["loss"], on_cpu.history["loss"], 1e-9)
    assert_close(on_gpu.decision_function(rows), on_cpu.decision_function(rows), 1e-9)
    for found, expected in zip(on_gpu.gradients(rows, y), on_cpu.gradients(rows, y), strict=True):
        assert_close(found, expected, 1e-9)


def test_a_missing_card_and_a_full_one(monkeypatch):
    with pytest.raises(bj.DeviceError, match="'cuda:99' does not exist"):
        fit(X, Y, device="cuda:99")

    def refuse(*_):
        error = RuntimeError()
        error.code = 2
        raise error

    monkeypatch.setattr("numba.cuda.device_array", refuse)
    monkeypatch.setattr(Card, "free_bytes", lambda _: 123)
    with pytest.raises(bj.DeviceError, match=r"out of memory: [\d,]+ more bytes are needed, and 123 are free"):
        fit(X, Y, device="cuda")


@pytest.mark.parametrize(
    ("shape", "layers"),
    [
        ((7, 7, 2), EVERY_KIND),
        ((2, 2, 2), RESIDUAL),
        ((7, 9, 2), SPREAD_OUT),
        ((8,), [bj.Dense(9, "sigmoid"), bj.Reshape((9, 1)), bj.Conv1D(2, 2, "sigmoid", 3, "same"), *EVERY_KIND[-2:]]),
        ((6, 5), STRIDED),
        ((11,), [bj.Conv1D(2, 1), bj.Conv1D(2, 2, "sigmoid", 4), *EVERY_KIND[-2:]]),
    ],
)
def test_images_follow_the_oracle(shape, layers):
    check_against_the_oracle(layers, shape, 2, 1e-10, dtype="float64", device="cuda")


@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_images_are_learned_in_slices_as_on_the_cpu(monkeypatch):
    monkeypatch.setattr(TUNING, "slice_rows", 2)
    layers = [bj.Conv2D(2, 2, "relu"), bj.Dropout(0.2), bj.MaxPool2D(2), *EVERY_KIND[-2:]]
    models = [untrained(layers, (5, 4), 3, epochs=2, l2=0.1, device=device)[0] for device in ("cuda", "cpu")]
    assert_close(models[0].weights, models[1].weights, 1e-4)


@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_images_are_flipped_and_shifted_as_on_the_cpu():
    images = np.random.default_rng(0).standard_normal((6, 3, 4, 2))
    moves = [bj.RandomFlip(), bj.RandomShift(2)]
    assert_close(images_seen(moves, images, device="cuda"), images_seen(moves, images), 1e-10)


@pytest.mark.parametrize("shape", [(3,), (2, 2, 2)])
def test_frozen_layers_and_chunks_give_the_cpus_results(shape):
    first = bj.Dense(3) if len(shape) == 1 else bj.Conv2D(2, 1)
    layers = [first, bj.BatchNorm(), bj.Flatten(), bj.Dense(2), bj.BatchNorm(), bj.Dense(3)]
    model, rows, y = untrained(layers, shape, 7, dtype="float64")
    options = {"frozen": 2, "epochs": 1, "optimizer": bj.SGD(0.1), "l2": 0.1}
    on_gpu, on_cpu = (
        model.fine_tune(lambda: [(rows[:4], y[:4]), (rows[4:], y[4:])], None, device=device, **options)
        for device in ("cuda", "cpu")
    )
    assert flat(on_gpu.weights[:2]).tobytes() == flat(model.weights[:2]).tobytes()
    assert_close(on_gpu.weights, on_cpu.weights, 1e-10)


@pytest.mark.parametrize(("shape", "layers"), [((3,), NORMED), ((2, 2, 2), RESIDUAL)])
def test_jacobians_and_kernels_are_the_cpus(shape, layers, monkeypatch):
    monkeypatch.setattr(TUNING, "slice_rows", 4)
    model, rows, _ = untrained(layers, shape, 2, dtype="float64", scaling="standard")
    assert_close(model.to("cuda").jacobian(rows), model.jacobian(rows), 1e-10)
    if len(shape) == 1 and not SIMULATED:
        model.to("cuda").kernel().forward(rows[0], out := np.empty(3))
        assert_close(out, model.decision_function(rows)[0], 1e-10)


@pytest.mark.parametrize("name", ["relu", "truncated"])
def test_jacobians_of_sequences_are_the_cpus(name):
    layers, rows, options = sequences.NETS[name]
    model = sequences.untrained(layers, rows, **options)[0]
    assert_close([model.to("cuda").jacobian(rows[:3])], [model.jacobian(rows[:3])], 1e-10)


@pytest.mark.parametrize("name", sequences.NETS)
@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_sequences_give_the_cpus_results(name, monkeypatch):
    monkeypatch.setattr(slices, "PREDICTED_STEPS", 12)
    layers, rows, options = sequences.NETS[name]
    rows, options = rows[:4], options | {"epochs": 1, "batch_size": 3, "optimizer": bj.SGD(0.1)}
    if "per_step" in options:
        options["per_step"] = options["per_step"][:4]
    if name in ("lstm", "truncated steps"):
        layers, options["l2"] = [*layers[:-1], bj.Dropout(0.3), layers[-1]], 0.1
    on_gpu, on_cpu = (sequences.untrained(layers, rows, device=d, **options)[0] for d in ("cuda", "cpu"))
    assert_close(on_gpu.weights, on_cpu.weights, 1e-10)
    assert_close([[*on_gpu.history.values()]], [[*on_cpu.history.values()]], 1e-10)
    for method in ("predict_proba", "transform"):
        found, expected = (np.vstack(list(getattr(model, method)(rows))) for model in (on_gpu, on_cpu))
        assert_close(found, expected, 1e-10)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_stream_and_sequences_larger_than_the_card(monkeypatch):
    layers, rows = [bj.GRU(2, sequences=True), bj.Dense(3)], np.array(sequences.ragged([3] * 3, 2))
    options = {
        "per_step": [3] * 3,
        "epochs": 1,
        "batch_size": 2,
        "truncate": 2,
        "scaling": "standard",
        "device": "cuda",
    }
    model = sequences.untrained(layers, rows, **options)[0]
    stream = model.stream()
    first = stream.decision_function(rows[:, :2])
    with pytest.raises(ValueError, match="is NaN"):
        stream.predict(rows[:, 2:] * np.nan)
    assert_close(
        np.hstack([first, stream.decision_function(rows[:, 2:])]), model.to("cpu").decision_function(rows), 1e-10
    )
    monkeypatch.setattr(Card, "free_bytes", lambda _: 200)
    assert_same_bits(model, sequences.untrained(layers, rows, **options)[0])


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"visible": "gaussian", "method": "contrastive", "gibbs_steps": 2, "l2": 0.1},
        {"is_sparse": True, "sample_weight": np.arange(1.0, 8), "slice_rows": 3},
    ],
    ids=["plain", "gaussian", "sparse"],
)
def test_boltzmann_machines_follow_the_oracle(options, monkeypatch):
    options = dict(options)
    monkeypatch.setattr(TUNING, "slice_rows", options.pop("slice_rows", 100))
    rows = np.random.default_rng(0).random((7, 5)) * (np.arange(35).reshape(7, 5) % 3 > 0)
    given = sparse.csr_array(rows) if options.pop("is_sparse", False) else rows
    model = machines.check_against_the_oracle(rows, 3, given=given, bias=0, device="cuda", epochs=1, **options)
    losses = [bj.train_rbm(rows, 2, epochs=1, validation=rows, device=device).history for device in ("cuda", "cpu")]
    assert_close(*([[*history.values()]] for history in losses), 1e-5)
    for method in ("reconstruct", "log_likelihood"):
        assert_close([[getattr(model, method)(given)]], [[getattr(model.to("cpu"), method)(given)]], 1e-10)


@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_estimators_compute_what_they_do_on_the_cpu():
    from backjit.sklearn import MLPRegressor, Perceptron

    nets = [
        MLPRegressor(hidden_layer_sizes=3, batch_size=7, alpha=1, random_state=0, device=d) for d in ("cuda", "cpu")
    ]
    ours, theirs = (net.partial_fit(X, X[:, :2]) for net in nets)
    assert_close([ours.coefs_, [ours.loss_]], [theirs.coefs_, [theirs.loss_]], 1e-5)
    options = {"class_weight": {0: 3}, "penalty": "elasticnet", "alpha": 0.1, "tol": None, "max_iter": 2}
    for rows in (X, sparse.csr_array(X * (X > 1))):
        ours, theirs = (Perceptron(device=device, **options).fit(rows, Y) for device in ("cuda", "cpu"))
        assert_close(ours.decision_function(rows), theirs.decision_function(rows), 1e-5)
    tables = [bj.train_mlp(X, Y, hidden=3, ensemble=2, epochs=1, device=device) for device in ("cuda", "cpu")]
    assert_close(tables[0].predict_proba(X), tables[1].predict_proba(X), 1e-4)
