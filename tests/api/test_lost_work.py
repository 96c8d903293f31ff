"""No command deletes, replaces or silently changes what it did not write."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ganntk
from ganntk import InputError
from ganntk.discriminator import diagnostics
from ganntk.storage.sample_writer import SampleBatch, SampleWriter
from tests.support import QUICK, QUICK_TOML, invoke, read_images


@pytest.fixture(scope="module")
def template(small_dataset, tmp_path_factory):
    return ganntk.train(data=small_dataset, overrides=QUICK, out=tmp_path_factory.mktemp("run"))


@pytest.fixture
def run(template):
    return Path(shutil.copytree(template.folder, "run"))


def test_extension_keeps_the_users_files_even_if_its_usual_name_is_taken(run, template):
    (run / "images/notes.txt").write_text("mine")
    ganntk.train(resume=run)
    assert [path.name for path in run.glob("images*")] == ["images"]
    (run / "images-000030").mkdir()
    ganntk.train(resume=run, steps=35)
    assert (run / "images-000030-2/notes.txt").read_text() == "mine"
    np.testing.assert_array_equal(read_images(run / "images-000030-2"), template.images[..., 0])


def test_resume_without_the_checkpoint_is_refused(run):
    log = (run / "metrics.jsonl").read_bytes()
    (run / "checkpoint.safetensors").unlink()
    with pytest.raises(InputError, match=r"checkpoint\.safetensors is missing"):
        ganntk.train(resume=run)
    assert (run / "metrics.jsonl").read_bytes() == log


@pytest.mark.parametrize(
    ("key", "before", "after"),
    [
        ("seed", "0", "5"),
        ("learning_rate", "0.12", "0.5"),
        ("guard", "true", "false"),
        ("steps", "30", "40"),
    ],
)
def test_resume_after_an_edit_to_the_config_is_refused(run, key, before, after):
    table, train = (run / "config.toml").read_text().split("[train]")
    train = train.replace(f"\n{key} = {before}\n", f"\n{key} = {after}\n")
    (run / "config.toml").write_text(f"{table}[train]{train}")
    with pytest.raises(InputError, match=rf"train\.{key} was edited.* it is {after}, .* {before}"):
        ganntk.train(resume=run)


def test_damaged_summary_is_rebuilt(run, template):
    (run / "summary.json").write_text('{"step": 3')
    assert "Finished after 30 steps with 8 images" in ganntk.report(run).read_text()
    assert ganntk.sample(run, count=1).count == 1
    assert ganntk.evaluate(run, weights="none")["figures"]["generated"]["count"] == 8
    assert ganntk.train(resume=run).summary["loss"] == template.summary["loss"]
    assert (run / "summary.json").read_text().endswith("}\n")


def test_outputs_inside_the_image_directory_never_become_training_data(small_dataset, monkeypatch):
    monkeypatch.setattr(diagnostics, "WIDTHS", (2, 4))
    for index, image in enumerate(np.load(small_dataset)):
        Image.fromarray(image[..., 0]).save(f"{index}.png")
    Path("quick.toml").write_text(QUICK_TOML)
    for command in (
        "train --config quick.toml --data . --out run",
        "kernel --config quick.toml --data .",
        "evaluate run --weights none --out evaluation",
        "evaluate run --weights none --out .",
        "report run --out page",
        "sample run --count 2 --grid --out samples",
        "data . --out prepared",
        "train --resume run",
    ):
        result = invoke(*command.split())
        assert result.exit_code == 0, result.stderr


def test_noise_is_reported_and_exits_1(small_dataset):
    Path("quick.toml").write_text(QUICK_TOML)
    flags = ("--config", "quick.toml", "--data", small_dataset, "--steps", 100)
    assert invoke("train", *flags).exit_code == 0
    for result in (invoke("train", *flags, "--set", "discriminator.time=300"), invoke("sample")):
        assert result.exit_code == 1
        assert "are noise" in result.stderr


@pytest.mark.parametrize("npy", [False, True])
@pytest.mark.parametrize("limit", [50, 1000, 3000])
def test_full_disk_leaves_no_partial_sample(limit, npy, monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (4, 14, 14, 1), np.uint8)
    open_path, remaining = Path.open, [limit]

    class FullDiskFile:
        def __init__(self, file):
            self.file = file

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.file.close()

        def write(self, data):
            remaining[0] -= self.file.write(data[: remaining[0]])
            if not remaining[0]:
                raise OSError(errno.ENOSPC, "No space left on device")

    def open_on_full_disk(path, mode="r", *arguments, **keywords):
        file = open_path(path, mode, *arguments, **keywords)
        return FullDiskFile(file) if mode in ("xb", "ab") else file

    def write_batches(writer):
        for _ in range(10):
            writer.write_batch(SampleBatch(images, np.zeros(4, bool)))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_on_full_disk)
        with pytest.raises(OSError, match="No space"):
            write_batches(SampleWriter(Path("out"), [], npy=npy))
    files = sorted(Path("out").glob("[!.]*"))
    assert bool(files) == (limit > 50)
    for index, path in enumerate(files):
        if npy:
            assert path.stat().st_size == 128 + np.load(path).size
        else:
            np.testing.assert_array_equal(Image.open(path), images[index % 4, ..., 0])
