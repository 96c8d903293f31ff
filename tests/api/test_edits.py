"""`sample` with `init`: inpainting, variations and upscaling."""

import numpy as np
import pytest
from PIL import Image

import ganntk
from ganntk.storage.image_files import write_images
from tests.support import flag_memorised, invoke, load_fashion_images

TRAINING_COUNT = 200
RIGHT_HALF = np.broadcast_to(np.arange(28) >= 14, (28, 28))


@pytest.fixture(scope="module")
def data_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "clothes.npy"
    np.save(path, load_fashion_images(TRAINING_COUNT))
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory, data_path):
    return ganntk.train(
        data=data_path, count=8, overrides={"data.mirror": True}, out=tmp_path_factory.mktemp("run")
    ).folder


@pytest.fixture(scope="module")
def unseen():
    return load_fashion_images(TRAINING_COUNT + 8)[TRAINING_COUNT:]


def compute_rms(a, b):
    return np.sqrt(np.mean((a / 255 - b / 255) ** 2))


def resize_images(images, side, method):
    resized = [Image.fromarray(x[..., 0]).resize((side, side), method) for x in images]
    return np.stack(resized)[..., None]


def test_inpainting_keeps_known_pixels_and_ignores_what_the_hole_held(run, unseen):
    damaged = np.where(RIGHT_HALF[..., None], np.uint8(255), unseen)
    result = ganntk.sample(run, init=damaged, mask=RIGHT_HALF, seed=0, grid=True)
    np.testing.assert_array_equal(result.images[:, :, :14], unseen[:, :, :14])
    mean_fill = load_fashion_images(TRAINING_COUNT).mean(0)[None, :, 14:]
    error = compute_rms(result.images[:, :, 14:], unseen[:, :, 14:])
    assert error < compute_rms(mean_fill, unseen[:, :, 14:])
    steps = np.abs(np.diff(result.images.astype(float), axis=2)).mean((0, 1, 3))
    assert steps[13] < 1.5 * max(steps[12], steps[14])  # no seam
    assert not flag_memorised(result.images, load_fashion_images(TRAINING_COUNT)).any()
    with Image.open(result.previews[0]) as grid:
        assert grid.width > grid.height
    intact = ganntk.sample(run, init=unseen, mask=RIGHT_HALF, seed=0)
    np.testing.assert_array_equal(intact.images, result.images)


def test_distance_rises_with_strength_and_variations_differ(run, unseen):
    image = unseen[:1]
    results = [
        ganntk.sample(run, init=image, strength=strength, count=8, seed=0).images
        for strength in (0, 0.25, 0.5, 1)
    ]
    distances = [compute_rms(images, image) for images in results]
    assert distances[0] == 0
    assert np.all(np.diff(distances) > 0)
    assert len({x.tobytes() for x in results[2]}) == 8
    assert np.abs(results[2].mean((1, 2, 3)) - image.mean()).max() < 10


def test_variations_of_a_training_image_copy_no_other(run):
    training = load_fashion_images(TRAINING_COUNT)
    result = ganntk.sample(run, init=training[:1], strength=0.25, count=8, seed=0)
    assert result.count == 8
    assert not flag_memorised(result.images, training[1:]).any()


def test_upscaled_images_shrink_to_their_inputs_and_have_more_detail(data_path, unseen):
    run = ganntk.train(data=data_path, count=8, steps=20, overrides={"data.size": 14}).folder
    small = resize_images(unseen, 14, Image.Resampling.BICUBIC)
    large = ganntk.sample(run, init=small, size=28, seed=0).images
    assert large.shape == unseen.shape
    assert compute_rms(resize_images(large, 14, Image.Resampling.BICUBIC), small) < 10 ** (-30 / 20)
    bicubic = resize_images(small, 28, Image.Resampling.BICUBIC)
    assert np.diff(large / 255, 2, axis=2).std() > 1.2 * np.diff(bicubic / 255, 2, axis=2).std()


@pytest.mark.parametrize(
    "options", [{"config": "generator"}, {"overrides": {"neighbours.count": 0}}]
)
def test_runs_without_neighbour_batches_can_inpaint(data_path, unseen, options):
    run = ganntk.train(data=data_path, count=8, steps=2, **options).folder
    images = ganntk.sample(run, init=unseen, mask=RIGHT_HALF, seed=0).images
    np.testing.assert_array_equal(images[:, :, :14], unseen[:, :, :14])
    assert compute_rms(images, unseen) > 0.01


def test_each_file_takes_the_mask_of_its_name_in_any_colour_mode(run, unseen, tmp_path):
    (tmp_path / "inputs").mkdir()
    write_images(tmp_path / "inputs", unseen)
    (tmp_path / "masks").mkdir()
    holes = np.zeros((8, 28, 28), np.uint8)
    for index, hole in enumerate(holes):
        hole[2 * index : 2 * index + 10, 9:19] = 255
        alpha = np.stack([np.full_like(hole, 255), hole], -1)
        pixels = (hole, np.stack([hole] * 3, -1), alpha)[index % 3]
        Image.fromarray(pixels).save(tmp_path / "masks" / f"{index:05d}.png")
    flags = ["--init", tmp_path / "inputs", "--mask", tmp_path / "masks", "--seed", 0]
    assert invoke("sample", run, *flags, "--out", "filled").exit_code == 0
    for index, hole in enumerate(holes > 0):
        is_changed = np.array(Image.open(f"filled/{index:05d}.png")) != unseen[index, ..., 0]
        assert is_changed[hole].any()
        assert not is_changed[~hole].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": np.ones((20, 20))}, "is 20x20 .* must be 28x28"),
        ({"mask": np.zeros((28, 28))}, "nothing to fill"),
        ({"mask": np.ones((3, 28, 28))}, r"must be \(H, W\) or \(8, H, W\)"),
        ({"strength": 1.5}, "from 0 to 1"),
        ({"size": 56}, "detail only up to 28"),
        ({"classes": "Bag"}, "cannot be combined"),
        ({"init": None, "strength": 0.5}, "need `init`"),
    ],
)
def test_bad_request_is_refused_and_writes_nothing(run, unseen, tmp_path, options, message):
    with pytest.raises(ganntk.InputError, match=message):
        ganntk.sample(run, **{"init": unseen, "out": tmp_path / "out"} | options)
    assert not (tmp_path / "out").exists()
