import pytest

from ganntk.backend.devices import use_devices
from ganntk.config.files import load_settings
from ganntk.data import build_dataset
from ganntk.training.memory_estimate import estimate_step_bytes
from ganntk.training.trainer import build_trainer
from tests.support import build_smooth_images, load_fashion_images

PLAIN = {
    "train.batch": "all",
    "train.guard": False,
    "discriminator.time": 1,
    "train.count": 600,
    "kernel.architecture": "cnn-mnist",
}


@pytest.mark.parametrize(
    ("images", "overrides"),
    [
        (load_fashion_images(600), PLAIN),
        (build_smooth_images(200, 64), {"neighbours.count": 0}),
        (build_smooth_images(200, 64), {"neighbours.encoder": "gradients"}),
    ],
    ids=["plain", "random", "neighbours"],
)
def test_estimate_covers_what_xla_allocates(images, overrides):
    settings = load_settings(None, overrides)
    with use_devices("cpu") as devices:
        trainer = build_trainer(settings, build_dataset(images, None, settings.data), devices)
    used = trainer.compiled_steps.memory_analysis()
    total = used.temp_size_in_bytes + used.argument_size_in_bytes + used.output_size_in_bytes
    estimate = sum(estimate_step_bytes(trainer.plan.step, images[0].size, "float32").values())
    assert total <= estimate < 3 * total
