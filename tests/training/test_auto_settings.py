"""What "auto" becomes, and what the job then needs."""

import numpy as np
import pytest

from ganntk import InputError
from ganntk.config.files import load_settings
from ganntk.data import build_dataset
from ganntk.training.auto_settings import resolve_settings
from tests.support import build_smooth_images, load_fashion_images


def resolve(images, labels=None, **overrides):
    settings = load_settings(None, {"neighbours.count": 0} | overrides)
    return resolve_settings(settings, build_dataset(images, labels, settings.data))[0]


def test_photographs_get_edges_and_mirrors_and_drawings_do_not():
    photos, drawings = resolve(build_smooth_images(100, 64)), resolve(load_fashion_images(300))
    assert [(x.reduce, x.edges > 0) for x in photos.discriminator.patches] == [(1, True), (2, True)]
    assert [(x.reduce, x.edges, x.texture) for x in drawings.discriminator.patches] == [
        (1, 0, False),
        (4, 0, True),
    ]
    assert not any(x.texture for x in photos.discriminator.patches)
    assert (photos.data.mirror, drawings.data.mirror) == (True, False)


@pytest.mark.parametrize("choice", [{"train.batch": "all"}, {"kernel.architecture": "fnn"}])
def test_fixed_reals_or_a_named_architecture_get_the_plain_discriminator(choice):
    discriminator = resolve(build_smooth_images(20), **choice).discriminator
    assert (discriminator.patches, discriminator.jitter, discriminator.reduce) == ((), 1, 1)


def test_group_size_follows_the_distinct_images_and_never_exceeds_the_batch():
    eight = build_smooth_images(8)
    frames = np.concatenate([np.roll(eight, shift, 2) for shift in range(3)])
    sets = (
        eight,
        np.concatenate([frames, frames[:, :, ::-1]] * 8),
        build_smooth_images(30),
        build_smooth_images(300),
    )
    assert [resolve(images).train.team for images in sets] == [2, 2, 12, 64]
    assert resolve(eight, **{"train.mode": "generator"}).train.team == 2
    assert resolve(eight, **{"train.guard": False}).train.team == "all"


def make_noisy_frames(image, count):
    noise = np.random.default_rng(0).normal(0, 12, (count, *image.shape))
    return np.clip(image + noise, 0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("images", "expected_message"),
    [
        (build_smooth_images(2), "only 2 distinct images\\."),
        (build_smooth_images(7), "only 7 distinct images\\."),
        (
            np.concatenate(
                [make_noisy_frames(build_smooth_images(2)[0], 29), build_smooth_images(2)[1:]]
            ),
            "only 2 distinct images among 30",
        ),
        (make_noisy_frames(build_smooth_images(1)[0], 300), "only one distinct image among 300"),
        (
            np.concatenate([build_smooth_images(4), build_smooth_images(4)[:, :, ::-1]] * 100),
            "only 4 distinct images among 800",
        ),
    ],
)
def test_too_few_distinct_images_are_refused_unless_the_guard_is_off(images, expected_message):
    with pytest.raises(InputError, match=expected_message):
        resolve(images)
    assert not resolve(images, **{"train.guard": False}).train.guard


def test_class_with_too_few_distinct_images_is_refused():
    with pytest.raises(InputError, match="class 'rare' holds only 2 distinct"):
        resolve(build_smooth_images(32), ["common"] * 30 + ["rare"] * 2, **{"train.by_class": True})


@pytest.mark.parametrize(
    ("images", "overrides", "expected_count"),
    [
        (load_fashion_images(100), {}, 6),
        (load_fashion_images(100), {"train.steps": 500, "train.count": 3, "train.seed": 1}, 6),
        (load_fashion_images(12), {}, 0),
        (load_fashion_images(100)[:, ::2, ::2], {}, 0),
        (load_fashion_images(100), {"train.guard": False}, 0),
        (load_fashion_images(100), {"train.mode": "generator"}, 6),
        (load_fashion_images(12), {"train.mode": "generator"}, 0),
        (load_fashion_images(100), {"train.batch": 32}, 0),
        (load_fashion_images(100), {"discriminator.time": 2.0}, 0),
    ],
)
def test_neighbour_batches_are_the_default_wherever_they_apply(images, overrides, expected_count):
    settings = resolve(images, **{"neighbours.count": "auto"}, **overrides)
    assert (settings.neighbours.count, settings.neighbours.encoder) == (expected_count, "gradients")


def test_requested_neighbour_batches_name_their_obstacle():
    with pytest.raises(InputError, match="at least 16 distinct images"):
        resolve(build_smooth_images(12), **{"neighbours.count": 6})
