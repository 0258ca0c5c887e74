"""`save` and `load`."""

import copy
import json
import os
import pickle
import random
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import backjit as bj
from backjit.storage import files
from backjit.storage.kinds import FORMAT
from tests.helpers import assert_close, assert_same_bits, fit, python
from tests.storage.estimators import ESTIMATORS, answers_before_and_after_learning
from tests.storage.models import CASES, FOLDER, X, Y, trained


def frozen_name(path):
    return path.relative_to(FOLDER).as_posix()


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_model_is_whole(name, tmp_path):
    model, rows, y = trained(name)
    model.save(tmp_path / "model")
    loaded = bj.load(tmp_path / "model")
    assert_same_bits(loaded, model)
    assert (loaded.summary(), loaded.columns, type(loaded)) == (model.summary(), model.columns, type(model))
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(rows), strict=True)
    assert_same_bits(loaded.update(rows, y), model.update(rows, y))
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.parametrize("path", sorted(FOLDER.glob("format*/*.[sp]*")), ids=frozen_name)
def test_models_of_every_format_predict_and_go_on_learning(path):
    model = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else bj.load(path)
    with np.load(path.with_name("answers.npz")) as answers:
        (before, after), (_, rows, y, _) = answers[path.stem], CASES[path.stem]
    assert_close(model.decision_function(rows), before, 1e-5)
    assert_close(model.resume(rows, y, 1).decision_function(rows), after, 1e-3)


def test_the_current_format_has_its_files():
    assert len(list(FOLDER.glob(f"format{FORMAT}/*.safetensors"))) >= 8


def test_any_safetensors_reader_finds_the_weights(tmp_path):
    (model := fit(X, Y)).save(tmp_path / "model")
    np.testing.assert_array_equal(
        safetensors.numpy.load_file(tmp_path / "model")["model.state.planes.0.1.0"], model.weights[1][0]
    )


@pytest.mark.parametrize(
    "labels", [[b"a", b"\xff"], ["é", "\ud800"], [-(2**63), 2**63 - 1], np.float16([1, 2]), np.array([1, 2], ">i4")]
)
def test_labels_and_column_names_come_back(labels, tmp_path):
    frame, y = pd.DataFrame(X, columns=[7, ("a", 1), 'checksum":"', 2.5]), np.array(labels)[Y % 2]
    bj.train_perceptron(frame, y, epochs=1, class_weight="balanced").save(tmp_path / "model")
    loaded = bj.load(tmp_path / "model")
    assert (loaded.classes.tolist(), loaded.columns) == (sorted(set(y.tolist())), tuple(frame.columns))


def test_a_schedules_function_is_passed_to_load(tmp_path):
    def slowing(step):
        return 0.1 / (1 + step)

    (model := fit(X, Y, optimizer=bj.SGD(slowing))).save(tmp_path / "model")
    assert_close(bj.load(tmp_path / "model").predict_proba(X), model.predict_proba(X), 0)
    with pytest.raises(ValueError, match="function slowing, which this model lacks: pass it"):
        bj.load(tmp_path / "model").resume(X, Y, 1)
    assert_same_bits(bj.load(tmp_path / "model", schedule=slowing).resume(X, Y, 1), model.resume(X, Y, 1))


def test_a_model_that_grew_after_validation_still_loads(tmp_path):
    model, rows, y = trained("pocket", 6)
    model.update(rows, y + 1).save(tmp_path / "model")
    assert_same_bits(bj.load(tmp_path / "model").resume(rows, y, 2), model.resume(rows, y, 2))


def test_a_file_from_wide_vectors_predicts_the_same_on_narrow_ones(tmp_path):
    start = "import sys; from tests.storage.models import *; from tests.helpers import *\n"
    saving = (
        "(m := fit(X, Y, [bj.Dense(37, 'relu'), bj.Dense(3)])).save(sys.argv[1]); print(m.predict_proba(X).tolist())"
    )
    wide = python(start + saving, tmp_path / "model", BACKJIT_VECTOR_UNIT="avx512").stdout
    narrow = python(
        start + "print(bj.load(sys.argv[1]).predict_proba(X).tolist())", tmp_path / "model", NUMBA_CPU_NAME="generic"
    ).stdout
    assert_close(np.array(json.loads(narrow)), np.array(json.loads(wide)), 1e-6)


def test_a_full_disk_leaves_the_earlier_file_and_its_permissions(tmp_path, monkeypatch):
    (first := fit(X, Y)).save(path := tmp_path / "model")
    path.chmod(0o600)
    (link := tmp_path / "link").symlink_to(path)
    first.save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        fit(X, Y, seed=1).save(path)
    assert_same_bits(bj.load(path), first)
    assert sorted(os.listdir(tmp_path)) == ["link", "model"]


@pytest.mark.skipif(sys.platform == "win32", reason="it forks")
def test_a_process_killed_while_saving_leaves_a_whole_file(tmp_path):
    code = """
        import itertools, os, random, signal, sys, time
        from tests.helpers import *
        models = [fit(*blobs(width=100), [bj.Dense(100), bj.Dense(3)], epochs=0, seed=seed) for seed in (0, 1)]
        known, seen = [flat(model.weights).tobytes() for model in models], set()
        start = time.perf_counter()
        models[0].save(path := sys.argv[1])
        bj.load(path)
        span = min(0.02, time.perf_counter() - start)
        for kill in range(200):
            if not (child := os.fork()):
                for turn in itertools.count(kill):
                    models[turn % 2].save(path)
            time.sleep(random.uniform(0, 2 * span))
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            seen.add(known.index(flat(bj.load(path).weights).tobytes()))
        assert len(os.listdir(os.path.dirname(path))) > 1, "no kill came during a write"
    """
    python(code, tmp_path / "model")


def test_ten_thousand_damaged_files_are_refused(tmp_path):
    rng, path = random.Random(0), tmp_path / "model"
    originals = [file.read_bytes() for file in sorted(FOLDER.glob("format1/*.safetensors"))]
    for turn in range(10_000):
        content = bytearray(original := originals[turn % len(originals)])
        start = rng.randrange(rng.choice([16, 400, len(content)]))
        stop = start + rng.choice([1, 1, 8, 300])
        match turn // len(originals) % 5:
            case 0:
                content[start] ^= 1 << rng.randrange(8)
            case 1:
                del content[start:]
            case 2:
                del content[start:stop]
            case 3:
                content[start:stop] = rng.randbytes(stop - start)
            case 4:
                content[rng.choice([start, len(content)]) : 0] = rng.choice([b" ", b"\0", b"1"]) * (stop - start)
        if content != original:
            path.write_bytes(content)
            with pytest.raises(ValueError, match=r"damaged|has format"):
                bj.load(path)


def test_foreign_files_and_later_formats_are_named(tmp_path):
    path = tmp_path / "model"
    for content in (pickle.dumps(fit(X, Y)), safetensors.numpy.save({"a": X}), b""):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a backjit model"):
            bj.load(path)
    path.write_bytes(files.pack(FORMAT + 1, {}, {}))
    with pytest.raises(ValueError, match=f"format {FORMAT + 1}.*upgrade"):
        bj.load(path)


def places_in(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
        yield tree, key
        yield from places_in(value)


STRANGE = [
    None,
    True,
    -1,
    0,
    1,
    2,
    5,
    10**6,
    2**63,
    0.5,
    "relu",
    "__class__",
    "softmax",
    [],
    {"tuple": []},
    {"float": "nan"},
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("ignore::backjit.InputWarning")
def test_a_forged_file_with_a_right_checksum_never_reaches_a_kernel_unchecked(name, tmp_path):
    """It is refused, or it is a model whose kernels stay within their guard bytes."""
    rng, path, (_, rows, y, _) = random.Random(0), tmp_path / "model", CASES[name]
    original, refused = files.unpack(FOLDER / f"format{FORMAT}/{name}.safetensors", FORMAT), 0
    for _ in range(int(os.environ.get("FORGERIES", 150))):
        description, tensors = copy.deepcopy(original)
        parent, key = rng.choice(places := [*places_in(description)])
        if rng.random() < 0.15:
            key = rng.choice(sorted(tensors))
            tensors[key] = rng.choice(
                [tensors[key][:1], tensors[key][1:], tensors[key].astype(np.int8), tensors[key] * 0]
            ).copy()
        elif rng.random() < 0.15:
            del parent[key]
        else:
            other, place = rng.choice(places)
            parent[key] = rng.choice([*STRANGE, *[copy.deepcopy(other[place])] * 4])
        path.write_bytes(files.pack(FORMAT, description, tensors))
        try:
            model = bj.load(path)
            model.predict(rows), model.summary(), model.update(rows, y)
        except (ValueError, TypeError, bj.DivergenceError):
            refused += 1
    assert refused > 75


@pytest.mark.parametrize("path", sorted(FOLDER.glob("format*/estimators/*.pickle")), ids=frozen_name)
def test_estimators_of_every_format_predict_and_go_on_learning(path):
    _, rows, y = ESTIMATORS[path.stem]
    before, after = answers_before_and_after_learning(pickle.loads(path.read_bytes()), rows, y)
    with np.load(path.with_name("answers.npz")) as answers:
        assert_close(before, answers[path.stem][0], 1e-5)
        assert_close(after, answers[path.stem][1], 1e-3)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("format*/estimators/*.checkpoint")), ids=frozen_name)
def test_a_checkpoint_of_every_format_is_taken_up(path, tmp_path):
    seen = []
    model, rows, _ = trained(path.stem, 4, checkpoint=shutil.copy(path, tmp_path), callback=seen.append)
    assert len(seen) == 2
    with np.load(path.with_name("answers.npz")) as answers:
        assert_close(model.decision_function(rows), answers[path.name], 1e-3)
