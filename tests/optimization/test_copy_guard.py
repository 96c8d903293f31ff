import jax
import jax.numpy as jnp
import numpy as np

from ganntk.backend.filters import to_uint8
from ganntk.metrics.copy_detection import CopyDetector
from ganntk.optimization import copy_guard
from tests.support import build_smooth_images


def compute_margins(images):
    return copy_guard.MarginCalculator(images).compute_margins(images)


def select_reals(candidates, margins, fakes, batch_size, class_count=1):
    labels = (np.arange(count) % class_count for count in (len(candidates), batch_size))
    return copy_guard.select_reals(*map(jnp.asarray, (candidates, margins, fakes)), *labels)


def test_the_guard_excludes_reals_whose_detail_layout_or_part_is_copied():
    images = build_smooth_images(64)
    reals, fakes = images[:60] / np.float32(255), images[60:] / np.float32(255)
    margins = compute_margins(images[:60])
    select_batch = jax.jit(lambda fakes: select_reals(reals, margins, fakes, 20)[0])
    first, second, third = np.asarray(select_batch(fakes))[:3]
    fakes[0] = 0.2 + 0.3 * reals[first].mean(2, keepdims=True)
    fakes[1] = reals[second].reshape(8, 4, 8, 4, 3).mean((1, 3)).repeat(4, 0).repeat(4, 1)
    fakes[2, 16:, :16] = reals[third, 16:, :16]
    chosen = set(np.asarray(select_batch(fakes)).tolist())
    assert len(chosen) == 20
    assert not chosen & {first, second, third}


def test_the_guard_keeps_each_slot_of_the_batch_in_its_class():
    images = build_smooth_images(37)
    reals, margins = images[:36] / np.float32(255), compute_margins(images[:36])
    batch = np.asarray(jax.jit(lambda: select_reals(reals, margins, reals[:2], 12, 3)[0])())
    np.testing.assert_array_equal(batch % 3, np.arange(12) % 3)
    assert not {0, 1} & set(batch.tolist())


def test_the_guard_repels_an_image_from_a_real_and_leaves_a_new_one_alone():
    images = build_smooth_images(42)
    reals, fakes = images[:40] / np.float32(255), images[40:] / np.float32(255)
    fakes[0] = 0.7 * reals[3] + 0.3 * fakes[0]
    start, margins = fakes.copy(), compute_margins(images[:40])
    repel = jax.jit(lambda fakes: select_reals(reals, margins, fakes, 20)[1])
    detector = CopyDetector(images[:40])
    assert detector.flag_copies(to_uint8(fakes)).tolist() == [True, False]
    for _ in range(40):
        fakes = np.clip(fakes + repel(fakes), 0, 1)
    assert not detector.flag_copies(to_uint8(fakes)).any()
    np.testing.assert_array_equal(fakes[1], start[1])


def test_a_layout_that_many_different_reals_share_has_a_small_margin():
    random = np.random.default_rng(0)
    layouts = random.integers(60, 196, (2, 4, 4, 3)).repeat(10, 0)
    layouts += random.integers(-25, 26, layouts.shape)
    images = layouts.repeat(8, 1).repeat(8, 2) + random.integers(-35, 36, (20, 32, 32, 1))
    # A new image of either kind is about 0.1 from the others, and 1 from the other kind.
    assert compute_margins(images.astype(np.uint8))[:, 1].max() < 0.3
