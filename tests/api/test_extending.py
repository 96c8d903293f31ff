"""Arrays, custom terms, optimisers and callbacks."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ganntk
from ganntk import InputError, LossTerm
from tests.support import QUICK, compute_dense_loss, invoke, read_final_pixels


def split_halves(images):
    return images.reshape(len(images), 2, -1).swapaxes(0, 1)


def compute_rbf(a, b):
    return jnp.exp(-((a[:, None] - b[None]) ** 2).mean(2) / 0.1)


def test_array_run_equals_the_file_run_and_resumes_with_the_array(small_dataset):
    images = np.load(small_dataset)
    from_file = ganntk.train(data=small_dataset, overrides=QUICK)
    ganntk.train(data=images / 255, overrides=QUICK, out="a", callback=lambda event: event.stop())
    for use_run in (lambda **x: ganntk.train(resume="a", **x), lambda **x: ganntk.sample("a", **x)):
        with pytest.raises(InputError, match=r"(?s)array.*`data`"):
            use_run()
        with pytest.raises(InputError, match="have changed"):
            use_run(data=images[::-1])
    np.testing.assert_array_equal(ganntk.train(resume="a", data=images).images, from_file.images)
    np.testing.assert_array_equal(
        ganntk.sample("a", data=jnp.asarray(images), seed=3).images,
        ganntk.sample(from_file.folder, seed=3).images,
    )
    assert ganntk.evaluate("a", data=images, weights="none")["figures"]["generated"]["count"] == 8


def test_logged_loss_is_the_weighted_mean_of_the_custom_terms(small_dataset):
    terms = [LossTerm(split_halves, compute_rbf, 0.5, 3.0), LossTerm(kernel="fnn", time=2.0)]
    options = QUICK | {"train.batch": "all", "train.guard": False, "data.normalise": "none"}
    ganntk.train(data=small_dataset, overrides=options, steps=1, terms=terms, out="a")
    reals, fakes = np.load(small_dataset) / np.float32(255), read_final_pixels("a")
    heads = split_halves(np.concatenate([reals, fakes]))
    first = np.mean([compute_dense_loss(compute_rbf(x, x), len(reals), 0.5)[0] for x in heads])
    second = float(ganntk.loss(reals, fakes, architecture="fnn", time=2.0))
    result = ganntk.train(resume="a", steps=2, terms=terms)
    assert result.metrics[-1]["loss"] == pytest.approx((3 * first + second) / 4, rel=1e-4)


def test_custom_run_resumes_only_with_the_same_parts(small_dataset):
    def build_parts(rate=0.02, features=split_halves):
        optimizer = optax.chain(optax.add_noise(1e-12, 0.5, key=0), optax.lion(rate))
        return {"terms": [LossTerm(features, compute_rbf)], "optimizer": optimizer}

    options = {"data": small_dataset, "overrides": QUICK | {"train.certified_steps": 10}}
    whole = ganntk.train(**options, **build_parts())
    assert whole.summary["certified"]
    assert whole.terms[0].time > 0
    ganntk.train(**options, **build_parts(), out="a", callback=lambda event: event.step == 10)
    for command in (("train", "--resume", "a"), ("sample", "a")):
        refused = invoke(*command)
        assert refused.exit_code == 2
        assert "from Python with custom optimizer and terms" in refused.stderr
    with pytest.raises(InputError, match="`optimizer` differs"):
        ganntk.train(resume="a", **build_parts(rate=0.03))
    with pytest.raises(InputError, match="`terms` differs"):
        ganntk.train(resume="a", **build_parts(features=lambda x: 2 * split_halves(x)))
    ganntk.train(resume="a", **build_parts())
    np.testing.assert_array_equal(read_final_pixels("a"), read_final_pixels(whole.folder))
    assert ganntk.sample("a", count=2, **build_parts()).images.shape == (2, 14, 14, 1)
    assert "custom terms and optimizer" in ganntk.report("a").read_text()


def test_default_terms_of_a_dry_run_repeat_the_default_run(small_dataset):
    options = {"data": small_dataset, "count": 4, "steps": 6}
    terms = ganntk.train(**options, dry_run=True).terms
    assert len(terms) == 3
    np.testing.assert_array_equal(
        ganntk.train(**options, terms=terms).images, ganntk.train(**options).images
    )


def test_callback_sees_every_logged_step_and_an_error_in_it_loses_nothing(small_dataset):
    events = []

    def record_event(event):
        events.append((event.metrics, event.get_images()))
        if event.step == 20:
            raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        ganntk.train(data=small_dataset, overrides=QUICK, out="a", callback=record_event)
    result = ganntk.train(resume="a", callback=record_event)
    assert [metrics for metrics, _ in events] == result.metrics
    assert {(images.shape, images.dtype.name) for _, images in events} == {
        ((8, 14, 14, 1), "uint8")
    }
    assert (events[0][1] != events[-1][1]).any()


@pytest.mark.parametrize(
    ("build_arguments", "expected_message"),
    [
        (lambda: {"terms": LossTerm()}, "non-empty list"),
        (lambda: {"terms": [LossTerm(weight=0)]}, "LossTerm.weight is 0"),
        (lambda: {"terms": [LossTerm(time=np.float32(-1))]}, "LossTerm.time"),
        (lambda: {"terms": [LossTerm(kernel="fcn")]}, 'did you mean "fnn"'),
        (lambda: {"terms": [LossTerm(lambda x: x.mean(0)[..., 0])]}, "LossTerm.features maps"),
        (lambda: {"terms": [LossTerm(kernel=lambda a, b: a)]}, "LossTerm.kernel maps"),
        (lambda: {"terms": [LossTerm(split_halves, "cnn-mnist")]}, "returns vectors"),
        (lambda: {"optimizer": optax.adam}, "`optimizer` is"),
        (lambda: {"labels": [0] * 40}, "`labels` can be given only with an array"),
    ],
)
def test_invalid_argument_is_named_before_anything_is_written(
    small_dataset, build_arguments, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        ganntk.train(data=small_dataset, overrides=QUICK, **build_arguments())
    assert not list(Path().iterdir())
