import json
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
from typer.testing import CliRunner

import ganntk
from ganntk.cli.commands import app
from ganntk.discriminator import diagnostics
from ganntk.storage.run_directory import RunDirectory
from tests.support import QUICK, load_fashion_images


def test_a_runs_kernel_is_measured_and_exported(small_dataset, monkeypatch):
    monkeypatch.setattr(diagnostics, "WIDTHS", (64, 1024))
    np.save("twice.npy", images := np.load(small_dataset)[np.arange(40) % 39])
    run = ganntk.train(data="twice.npy", overrides=QUICK | {"data.normalise": "none"}).folder
    printed = CliRunner().invoke(app, ["kernel", str(run), "--out", "k"], catch_exceptions=False)
    result = json.loads(Path("k/kernel.json").read_text())
    for shown in ("1 duplicates", "singular", "positive semi-definite", "from width"):
        assert shown in printed.stdout

    gram = np.asarray(ganntk.ntk(images / 255, architecture=QUICK["kernel.architecture"]), float)
    np.testing.assert_allclose(np.load("k/spectrum.npy"), np.linalg.eigvalsh(gram)[::-1], atol=1e-4)
    np.testing.assert_allclose(np.sort(np.load("k/gram.npy"), None), np.sort(gram, None), rtol=1e-5)
    np.testing.assert_array_equal(
        np.load("k/z.npy"), RunDirectory(run).read_checkpoint().arrays["params"]
    )
    assert result["gram"]["least_diagonal"] > result["gram"]["diagonal_floor"] == 0.1
    assert result["time"]["chosen"] == 1.0 != result["time"]["automatic"]
    assert result["time"]["chosen_from_noise"] > result["time"]["chosen_from_reals"]
    assert len(list(Path("k").glob("*.png"))) == len(list(Path("k").glob("*.pdf"))) == 7


def test_a_matrix_that_is_not_positive_semidefinite_is_called_so():
    assert not diagnostics.measure_spectrum(np.float32([[1, 2], [2, 1]]), 0.1)[
        "positive_semidefinite"
    ]
    assert diagnostics.measure_spectrum(np.float32([[2, 1], [1, 2]]), 0.1)["condition_number"] == 3


def test_separation_is_that_of_the_matrix_exponential():
    rows = np.random.default_rng(0).normal(size=(7, 9))
    labels = np.arange(7) < 3
    outputs = labels - scipy.linalg.expm(-0.3 * rows @ rows.T) @ labels
    found = diagnostics.measure_separation(rows @ rows.T, 3, np.array([0.3]))
    assert found == pytest.approx([outputs[:3].mean() - outputs[3:].mean()])


def test_random_features_converge_at_the_stated_rate():
    result = diagnostics.measure_random_features(load_fashion_images(20) - 70.0)
    assert result["slope"] == pytest.approx(-0.5, abs=0.1)
    assert result["top_eigenvalues"][-1] == pytest.approx(result["top_eigenvalue_limit"], rel=0.02)
