import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import backjit as bj
from backjit.training.replay import replay
from tests.helpers import ROOT, blobs, fit

X, Y = blobs(40, 2, 2, seed=2)
AWKWARD = np.array([r"$\bad{$", "_hidden"])


@pytest.fixture(autouse=True)
def no_window():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_boundary_paints_the_answers_and_rings_the_mistakes():
    y = Y ^ (np.arange(40) < 3)
    model, (_, ax) = bj.train_perceptron(X, y, epochs=50), plt.subplots()
    assert bj.plot.boundary(model, X, y, ax=ax) is ax
    wrong = model.predict(X) != y
    assert wrong.any()
    np.testing.assert_array_equal(ax.collections[-1].get_offsets(), X[wrong])
    left, right, bottom, top = ax.images[0].get_extent()
    corners = model.predict([[left, bottom], [right, bottom], [left, top], [right, top]])
    np.testing.assert_array_equal(ax.images[0].get_array()[[0, 0, -1, -1], [0, -1, 0, -1]], corners)


def test_boundary_of_a_regression_and_of_too_many_inputs():
    assert len(bj.plot.boundary(fit(X, X[:, 0], [bj.Dense(1)], loss="squared"), X, X[:, 0]).images) == 1
    with pytest.raises(ValueError, match="X has 5 columns, but only a model of 2 inputs"):
        bj.plot.boundary(fit(*blobs()), *blobs())


def test_users_text_stays_text():
    frame = pd.DataFrame(X, columns=AWKWARD)
    model = bj.train_perceptron(frame, AWKWARD[Y], epochs=5)
    drawn = [
        bj.plot.boundary(model, frame[AWKWARD[::-1]], AWKWARD[Y]),
        bj.plot.history(dict.fromkeys(AWKWARD, model)),
        bj.plot.weights(model),
        bj.plot.weights(bj.train_perceptron(X, AWKWARD[[0] * 40], classes=[AWKWARD[0], " "]), shape=(1, 2)),
    ]
    for ax in drawn:
        ax.figure.canvas.draw()
    assert drawn[0].get_xlabel() == AWKWARD[0]
    for ax in drawn[:2]:
        assert [text.get_text() for text in ax.get_legend().get_texts()][:2] == AWKWARD.tolist()


@pytest.mark.parametrize("options", [{}, {"init": "random", "seed": 4, "learning_rate": 0.05, "class_weight": {0: 2}}])
def test_a_replay_ends_where_training_does(options):
    model = bj.train_perceptron(X, Y, rule="classic", epochs=9, **options)
    steps = list(replay(X, Y, {"rule": "classic", "epochs": 9} | options)[1])
    assert len(steps) == 1 + sum(model.history["mistakes"])
    np.testing.assert_array_equal(np.vstack(steps[-1].weights), np.vstack(model.weights[0]))


def test_animate_makes_a_gif_and_a_notebook_player(tmp_path):
    film = bj.plot.animate(X, Y ^ (np.arange(40) < 3), frames=4)
    film.save(tmp_path / "line.gif", writer="pillow", dpi=30)
    with Image.open(tmp_path / "line.gif") as gif:
        assert gif.n_frames == 5
    assert "<script" in film._repr_html_()


def test_history_draws_each_model_and_its_validation():
    plain, validated = fit(*blobs()), fit(*blobs(), validation=0.2)
    lines = bj.plot.history([plain, validated]).lines
    expected = [plain.history["loss"], validated.history["loss"], validated.history["validation_loss"]]
    assert [list(line.get_ydata()) for line in lines] == expected
    with pytest.raises(ValueError, match=r"measure must be one of \['loss', 'accuracy'\]"):
        bj.plot.history(plain, "mistakes")


def test_weights_as_a_table_and_as_images():
    model = fit(*blobs(90, 6))
    np.testing.assert_array_equal(bj.plot.weights(model, -1).images[0].get_array(), model.weights[1][0].T)
    sheet = bj.plot.weights(model, shape=(2, 3)).images[0].get_array()
    np.testing.assert_array_equal(sheet[1:3, :3], model.weights[0][0][:, 0].reshape(2, 3))
    with pytest.raises(ValueError, match="6 inputs"):
        bj.plot.weights(model, shape=(2, 2))


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_the_notebook_runs_with_its_sliders():
    names = {}
    for cell in json.loads((ROOT / "examples" / "neuron.ipynb").read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert [slider.description for slider in names["by_learning"].widget.children[:-1]] == ["w1", "w2", "b", "rate"]
    names["by_hand"](-0.7, 1.0, -0.2)
    assert plt.gca().get_title() == "0 of 20 wrong"
    names["by_learning"](1.0, 1.0, 1.0, 0.1)
    assert "<script" in names["film"]._repr_html_()


def test_filters_are_drawn_as_images():
    images = np.random.default_rng(0).random((9, 6, 6, 2))
    layers = [bj.Conv2D(4, (2, 3)), bj.Flatten(), bj.Dense(3)]
    model = bj.train(layers, images, np.arange(9) % 3, loss="cross_entropy", epochs=0)
    sheet, first = bj.plot.weights(model).images[0].get_array(), model.weights[0][0][..., 0]
    np.testing.assert_array_equal(sheet[1:3, :6], np.hstack([first[..., 0], first[..., 1]]))


def test_a_very_long_history_is_a_line_of_means_in_a_band():
    model = bj.train_perceptron([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0], epochs=50_000)
    ax = bj.plot.history(model)
    [means], [band] = (line.get_ydata() for line in ax.lines), ax.collections
    mistakes = model.history["mistakes"]
    assert (len(means), np.mean(means)) == (200, pytest.approx(np.mean(mistakes)))
    assert np.ptp(band.get_paths()[0].vertices[:, 1]) == np.ptp(mistakes)


def test_an_ensembles_weights_are_not_given_the_names_of_raw_columns():
    frame = pd.DataFrame({"colour": np.where(Y, "red", "blue"), "age": X[:, 0]})
    ax = bj.plot.weights(bj.train_mlp(frame, Y, epochs=1))
    assert not {label.get_text() for label in ax.get_xticklabels()} & set(frame.columns)
