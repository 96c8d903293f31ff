import json
import runpy
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import ganntk
from ganntk.api import evaluate as evaluate_module
from ganntk.cli.summaries import format_evaluation
from ganntk.models.dinov2 import DINOV2_SMALL
from ganntk.models.hub import WeightsUnavailableError, find_weights
from ganntk.models.resnet import RESNET18
from tests.support import QUICK, build_smooth_images, load_fashion_images


@pytest.fixture
def weight_files():
    try:
        return [find_weights(model, None) for model in (DINOV2_SMALL, RESNET18)]
    except WeightsUnavailableError as error:
        pytest.skip(error.message)


@pytest.fixture
def few_baseline_images(monkeypatch):
    monkeypatch.setattr(evaluate_module, "BASELINE_COUNT", 16)


def link_weights(path, directory):
    Path(directory).mkdir(parents=True)
    Path(directory, "model.safetensors").symlink_to(path)


def test_copies_are_found_without_the_weights():
    training = load_fashion_images(60)
    np.save("training.npy", training)
    np.save("images.npy", training[:20, :, ::-1])
    result = ganntk.evaluate("images.npy", data="training.npy", weights="nowhere")
    figures = result["figures"]
    assert figures["generated"]["copy_rate"] == figures["copier"]["copy_rate"] == 1
    assert figures["real"]["copy_rate"] < 0.3
    assert figures["copier"]["best_ssim"] == pytest.approx(1, abs=1e-4)
    assert "kid" not in figures["generated"]
    assert "`weights`" in format_evaluation(result)
    assert "which the generator saw" in format_evaluation(result)
    Image.open(result["sheet"]).verify()


def test_a_run_is_compared_with_the_reals_that_its_limit_left_out(
    weight_files, few_baseline_images
):
    np.save("all.npy", load_fashion_images(100)[:, ::2, ::2])
    ganntk.train(data="all.npy", overrides=QUICK | {"data.limit": 40})
    result = ganntk.evaluate()
    figures = result["figures"]
    assert (result["reals"], result["reals_seen"]) == (100 - 40 - 8, False)
    assert {row["count"] for row in figures.values()} == {8}
    assert figures["real"]["kid"] < figures["gaussian"]["kid"] / 2
    for key in ("relative_kid", "resnet_relative_kid"):
        assert figures["real"][key] < 0.5 < figures["gaussian"][key]
    assert "Training used" not in format_evaluation(result)
    assert "sampling error" in format_evaluation(result)
    assert Path("outputs/001-all/evaluation.json").exists()


def test_images_need_their_training_set():
    with pytest.raises(ganntk.InputError, match="`data`"):
        ganntk.evaluate(".")


def test_directory_of_dinov2_alone_and_remark_on_the_training_encoder(
    small_dataset, weight_files, few_baseline_images
):
    link_weights(weight_files[0], "dinov2")
    run = ganntk.train(data=small_dataset, overrides=QUICK)
    summary = run.summary | {"encoder": "facebook/dinov2-small"}
    (run.folder / "summary.json").write_text(json.dumps(summary))
    result = ganntk.evaluate(weights="dinov2")
    assert {"kid", "resnet_kid"} & result["figures"]["generated"].keys() == {"kid"}
    assert result["encoder"] == "facebook/dinov2-small"
    shutil.copytree(run.folder, "copy")
    pages = [ganntk.report(*runs).read_text() for runs in ([run.folder], [run.folder, "copy"])]
    for text in (result["remarks"][0], format_evaluation(result), *pages):
        assert text.count("Training used facebook/dinov2-small") == 1
    assert "put it in dinov2/resnet18.a1_in1k" in format_evaluation(result)


def test_relative_kid_agrees_with_an_independent_implementation(shared_directory, weight_files):
    """On Fashion-MNIST with every pixel moved towards a Gaussian sample."""
    (script,) = (
        x for x in shared_directory.glob("*.py") if "def compute_relative_kid" in x.read_text()
    )
    reference = runpy.run_path(str(script))
    link_weights(weight_files[1], "weights/resnet18.a1_in1k")
    training, held_out, unseen = np.split(load_fashion_images(64 + 152 + 24), [64, 64 + 152])
    images = np.uint8(0.6 * unseen + 0.4 * 255 * reference["gaussian_fit"](training / 255, 24))
    result = ganntk.evaluate(images, data=training, held_out=held_out, weights="weights")
    figures, sets = result["figures"]["generated"], (images, training, held_out)
    with jax.numpy_rank_promotion("allow"):
        expected = reference["compute_relative_kid"](
            reference["features"], *(x / 255 for x in sets)
        )
    # Only the Gaussian samples, and 24 of the reals, differ between the two.
    assert figures["resnet_relative_kid"] == pytest.approx(expected, rel=0.1)
    assert 0.2 < expected < 0.9


def test_blur_and_noise_show_in_the_detail_ratios():
    reals = build_smooth_images(60, 12)
    noise = np.random.default_rng(0).integers(-20, 20, reals[:4].shape)
    options = {"data": reals[4:30], "held_out": reals[30:]}
    faint, noisy = (
        ganntk.evaluate(np.uint8(x), **options)["figures"]["generated"]
        for x in (reals[:4] / 2, np.clip(reals[:4] + noise, 0, 255))
    )
    assert max(faint["luma_ratio"], faint["chroma_ratio"]) < 0.7
    assert min(noisy["luma_ratio"], noisy["chroma_ratio"]) > 1.3


def test_classifier_is_compared_on_the_classes_of_a_labelled_set(labelled_dataset):
    with np.load(labelled_dataset) as source:
        images, labels = source["images"], source["labels"]
    rows = np.arange(180).reshape(3, 60)
    training, held_out, others = rows[:, :10].ravel(), rows[:, 30:].ravel(), rows[:2, 10:30].ravel()
    np.savez("swapped.npz", images=images[others], labels=labels[others][::-1])
    options = {"data": images[training], "labels": labels[training], "weights": "none"}
    result = ganntk.evaluate(
        "swapped.npz", held_out=images[held_out], held_out_labels=labels[held_out], **options
    )
    classifier = result["classifier"]
    assert classifier["counts"] == {"real": 20, "synthetic": 40, "held_out": 60}
    assert classifier["synthetic"]["accuracy"] < 0.1 < 0.9 < classifier["real"]["accuracy"]
    assert "they harm" in format_evaluation(result)

    result = ganntk.evaluate("swapped.npz", held_out=images[held_out], **options)
    assert result["classifier"] is None
    assert "help a classifier" in format_evaluation(result)
    with pytest.raises(ganntk.InputError, match="`held_out_labels`"):
        ganntk.evaluate("swapped.npz", held_out=labelled_dataset, held_out_labels=labels, **options)
