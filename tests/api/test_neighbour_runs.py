"""The default method, end to end."""

import shutil

import numpy as np
import pytest
from PIL import Image

import ganntk
from ganntk.data.named import BUNDLED
from ganntk.metrics.warped_copies import WarpedCopyDetector
from ganntk.storage.grids import PLACEHOLDER_GREY
from ganntk.storage.run_directory import RunDirectory
from tests.support import (
    build_smooth_images,
    flag_memorised,
    invoke,
    load_fashion_images,
    read_final_pixels,
)

OPTIONS = {"count": 8, "overrides": {"data.limit": 100}}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return ganntk.train(**OPTIONS, out=tmp_path_factory.mktemp("run"))


def test_default_run_is_new_sharp_and_certified(run):
    training = load_fashion_images(2048)
    assert run.settings.neighbours.count == 6
    assert len(run.images) == 8
    assert not flag_memorised(run.images, training).any()
    generated, real = (np.diff(x.astype(float), axis=2).std() for x in (run.images, training))
    assert 0.7 < generated / real < 1.3
    lines = [line for line in run.metrics if line["phase"] == "certified"]
    assert (len(lines), lines[-1]["phase_step"]) == (11, 50)
    assert all(x["certified"] and x["min_grad_norm_sq"] <= x["bound"] for x in lines[1:])
    assert lines[-1]["min_grad_norm_sq"] < lines[0]["min_grad_norm_sq"] / 3
    with Image.open(run.folder / "nearest.png") as sheet:  # 4 rows of two groups of 9 images
        assert sheet.width / sheet.height == pytest.approx(18 / 4, rel=0.03)


def test_stopped_run_resumes_bit_for_bit_from_its_stored_batches(run, monkeypatch):
    ganntk.train(**OPTIONS, out="a", callback=lambda event: event.step == 40)
    monkeypatch.setattr("ganntk.training.neighbour_selection.build_index", None)
    ganntk.train(resume="a")
    np.testing.assert_array_equal(read_final_pixels("a"), read_final_pixels(run.folder))
    arrays = RunDirectory(run.folder).read_checkpoint().arrays
    assert not (arrays["neighbours.indices"] == arrays["neighbours.anchors"][:, None]).any()


def test_sample_repeats_with_its_seed(run):
    shutil.copytree(run.folder, "a")
    first, again, other = (ganntk.sample("a", seed=seed).images for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert len({image.tobytes() for image in [*first, *other, *run.images]}) == 24


def test_warped_copies_are_never_shown_or_written(monkeypatch):
    monkeypatch.setattr(
        WarpedCopyDetector, "find_matches", lambda _, images, *__: np.zeros((len(images), 1), int)
    )
    monkeypatch.setattr("ganntk.training.neighbour_selection.MAX_EXTRA_ROUNDS", 0)
    monkeypatch.setattr("ganntk.training.rejection_sampling.MAX_ATTEMPTS", 1)
    shown = []
    result = ganntk.train(**OPTIONS, callback=lambda event: shown.append(event.get_images()))
    assert (result.summary["left_out"], list(result.folder.glob("images/*"))) == (8, [])
    assert (np.array(shown) == PLACEHOLDER_GREY).all()


def test_each_image_is_made_from_its_own_class():
    overrides = {"data.classes": "Bag,Sneaker", "train.by_class": True}
    result = ganntk.train(count=8, overrides=overrides)
    labels = np.load(BUNDLED)["labels"]
    is_sneaker = labels[np.isin(labels, (7, 8))] == 7
    indices = RunDirectory(result.folder).read_checkpoint().arrays["neighbours.indices"]
    assert result.summary["classes"] == ["Bag", "Sneaker"] * 4
    assert (is_sneaker[indices % len(is_sneaker)] == (np.arange(8) % 2)[:, None]).all()


def test_non_square_rgba_images_train_in_float64_with_an_added_term():
    images = build_smooth_images(40, 24)[:, :17]
    options = {
        "data": np.concatenate([images, images[..., :1]], 3),
        "count": 3,
        "steps": 20,
        "overrides": {
            "data.channels": "rgba",
            "neighbours.encoder": "gradients",
            "train.dtype": "float64",
        },
    }
    terms = [
        *ganntk.train(**options, dry_run=True).terms,
        ganntk.LossTerm(lambda x: x.mean((1, 2))),
    ]
    result = ganntk.train(**options, terms=terms)
    assert result.settings.neighbours.count == 6
    assert (result.images.shape, result.summary["certified"]) == ((3, 17, 24, 4), True)


def test_photographs_without_the_encoder_say_so_and_record_the_fallback():
    np.save("photos.npy", build_smooth_images(40, 16))
    result = invoke("train", "--data", "photos.npy", "--weights", "nowhere", "--dry-run")
    assert "matched by their gradients" in result.stderr
    assert 'encoder = "gradients"' in result.stdout
    with pytest.raises(ganntk.GanntkError, match="dinov2-small"):
        ganntk.train(
            data="photos.npy", weights="nowhere", overrides={"neighbours.encoder": "dinov2"}
        )
