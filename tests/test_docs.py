"""The manual's Python blocks and the example scripts run."""

import os
import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT

PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python\n" in page.read_text("utf-8")
]


def run_example(name, *arguments, cwd=None):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


NUMBER = r"-?\d+\.?\d*"


def assert_reads_like(printed, shown):
    """The words must be the same. Numbers may differ as much as they do from one processor to another."""
    assert re.sub(NUMBER, " ", printed).split() == re.sub(NUMBER, " ", shown).split()
    for found, expected in zip(re.findall(NUMBER, printed), re.findall(NUMBER, shown), strict=True):
        has_one_decimal = re.search(r"\.\d$", expected)  # which may have been rounded the other way
        assert float(found) == pytest.approx(float(expected), rel=0.05, abs=0.101 if has_one_decimal else 0.05)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs_and_prints_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", text, flags=re.DOTALL)
    assert "backjit" in blocks[0][0]
    if "mpi4py" in blocks[0][0]:  # MPI must not start in a process that starts others
        pytest.importorskip("mpi4py")
        subprocess.run([sys.executable, "-c", "\n".join(code for code, _ in blocks)], check=True)
        return
    names = {}
    for code, shown in blocks:
        for library in re.findall(r"^import (torch|onnxruntime)", code, flags=re.MULTILINE):
            pytest.importorskip(library)
        exec(compile(code, page.name, "exec"), names)
        printed = capsys.readouterr().out
        if shown:
            assert_reads_like(printed, shown)
    if page.name == "neuron-to-xor.md":
        assert {path.name for path in tmp_path.iterdir()} == set(re.findall(r"\(images/(.*)\)", text))


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_digits_example():
    assert float(run_example("digits.py").split()[-1]) > 0.96


@pytest.mark.skipif("FASHION_MNIST" not in os.environ, reason="set FASHION_MNIST to the folder of its four files")
def test_the_fashion_example_reaches_the_published_accuracy():
    results = re.findall(r": ([\d.]+) in .*published: ([\d.]+)", run_example("fashion.py", os.environ["FASHION_MNIST"]))
    assert len(results) >= 2
    assert all(float(ours) >= float(published) for ours, published in results)


@pytest.mark.skipif("FASHION_MNIST" not in os.environ, reason="set FASHION_MNIST to the folder of its four files")
def test_the_deep_net_reaches_the_published_accuracy_and_beats_the_shallow_one(tmp_path):
    report = run_example("deep_and_shallow.py", os.environ["FASHION_MNIST"], cwd=tmp_path)
    found = {name: float(accuracy) for name, accuracy in re.findall(r"(.+): ([\d.]+) after", report)}
    assert found["deep"] >= 0.916 > found["shallow"] > found["perceptron"]


def test_an_lstm_remembers_where_a_plain_rnn_forgets(tmp_path):
    plain, gated = (float(line.split()[-1]) for line in run_example("long_gap.py", cwd=tmp_path).splitlines())
    assert plain < 0.5 < 0.95 < gated
    assert (tmp_path / "long_gap.png").exists()


def test_the_new_layer_example():
    assert float(run_example("new_layer.py").split()[-1]) > 0.99


def test_a_net_stands_in_for_a_term_of_an_ode():
    exact, surrogate = (float(found) for found in re.findall(r"lands at ([\d.]+) m", run_example("ode_surrogate.py")))
    assert surrogate == pytest.approx(exact, rel=0.005)


@pytest.mark.skipif("FASHION_MNIST" not in os.environ, reason="set FASHION_MNIST to the folder of its four files")
def test_the_residual_net_reaches_the_published_accuracy():
    assert float(re.findall(NUMBER, run_example("fashion_residual.py", os.environ["FASHION_MNIST"]))[0]) >= 0.934


def test_the_optimizers_example(tmp_path):
    assert "Nadam: loss" in run_example("optimizers.py", cwd=tmp_path)
    assert (tmp_path / "optimizers.png").exists()


@pytest.mark.skipif("SONAR" not in os.environ, reason="set SONAR to the path that examples/sonar.py takes")
def test_the_sonar_example_agrees_with_the_paper_where_there_are_hidden_units():
    rows = [line.split() for line in run_example("sonar.py", os.environ["SONAR"]).splitlines()[2:]]
    assert len(rows) == 5
    assert all(abs(float(row[1]) - float(row[5])) < 0.04 for row in rows)


@pytest.mark.skipif("FASHION_MNIST" not in os.environ, reason="set FASHION_MNIST to the folder of its four files")
def test_the_boltzmann_examples(tmp_path):
    report = run_example("boltzmann_pictures.py", os.environ["FASHION_MNIST"], cwd=tmp_path)
    assert -200 < float(report.split()[-2]) < -100
    assert (tmp_path / "boltzmann.png").exists()
    rows = run_example("pretraining.py", os.environ["FASHION_MNIST"]).splitlines()[2:]
    assert [float(row.split()[3]) > least for row, least in zip(rows, (0.65, 0.78, 0.87), strict=True)] == [True] * 3
