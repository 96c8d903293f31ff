"""The scripts that produce the manual's tables, at a tiny size."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import QUICK_TOML, build_smooth_images

SCRIPTS = Path(__file__).parents[2] / "scripts"
# Takes the place of the interpreter that has lightweight-gan, and finishes one snapshot a call.
FAKE_INTERPRETER = f"""#!{sys.executable}
import json, pathlib, sys, numpy
if sys.argv[2] != "--check":
    job = json.loads(sys.argv[2])
    assert len(list(pathlib.Path(job["images"]).glob("*.png"))) == 20
    snapshot = job["snapshots"][0]
    numpy.save(snapshot["stem"], numpy.zeros((3, *job["shape"]), "uint8"))
    record = snapshot | {{"method": "other", "steps": 1, "device": "CPU"}}
    pathlib.Path(snapshot["stem"] + ".json").write_text(json.dumps(record))
"""


@pytest.fixture
def run_script(monkeypatch, capsys):
    """Returns a function that runs a script, and gives the rows of the table that it prints."""
    Path("quick.toml").write_text(QUICK_TOML)

    def run(name, arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
        runpy.run_path(str(SCRIPTS / name), run_name="__main__")
        lines = capsys.readouterr().out.splitlines()
        rows = [line[2:-2].split(" | ") for line in lines if line.startswith("| ")]
        return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]

    return run


def test_bench_quality_scores_on_the_images_that_it_held_out(run_script, small_dataset):
    arguments = f"{small_dataset} --config quick.toml --seeds 0-1 --weights none --out bench"
    (row,) = run_script("bench_quality.py", arguments)
    evaluations = [json.loads(x.read_text()) for x in Path("bench").glob("*/evaluation.json")]
    assert [x["reals_seen"] for x in evaluations] == [False, False]
    ratio = np.mean([x["figures"]["generated"]["luma_ratio"] for x in evaluations])
    assert (row["training set"], row["luma ratio"]) == ("small.npy, 27", f"{ratio:.2f}")
    with pytest.raises(SystemExit, match="2"):
        run_script("bench_quality.py", f"{arguments} --train 39")


def test_reproduce_trains_both_recipes_on_the_same_images(run_script):
    rows = run_script("reproduce.py", "--sizes 16 --steps 2 --count 2 --weights none --out paper")
    assert [(row["n"], row["recipe"]) for row in rows] == [("16", "paper"), ("16", "default")]
    assert {"pixel Fréchet", "AM-SSIM"} <= rows[0].keys()
    evaluations = [json.loads(x.read_text()) for x in Path("paper").glob("*/*/evaluation.json")]
    first, second = (x["figures"]["copier"] for x in evaluations)
    assert first == second


def test_compare_gan_gives_the_gan_multiples_of_the_time_and_continues(run_script, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SCRIPTS.parent))
    (interpreter := Path("python").absolute()).write_text(FAKE_INTERPRETER)
    interpreter.chmod(0o755)
    np.save("reals.npy", build_smooth_images(20))
    np.save("held_out.npy", build_smooth_images(20, seed=1))
    arguments = f"train reals.npy --python {interpreter} --size 32 --config quick.toml --out both"
    for _ in range(2):
        run_script("compare_gan.py", arguments)
    assert len(list(Path("both").glob("*/config.toml"))) == 1
    ours, equal, longer = (
        json.loads(Path(f"both/{name}-seed0.json").read_text())["seconds"]
        for name in ("ganntk", "gan-1x", "gan-5x")
    )
    assert (equal, longer) == (ours, 5 * ours)
    rows = run_script("compare_gan.py", "score both --held-out held_out.npy --weights none")
    assert [(row["method"], row["time"], row["luma ratio"] == "0.00") for row in rows] == [
        ("ganntk", "1×", False),
        ("other", "1×", True),
        ("other", "5×", True),
    ]
    with pytest.raises(SystemExit, match="2"):
        run_script("compare_gan.py", f"{arguments} --set train.steps=5")
