"""Train lightweight-gan against the clock. compare_gan.py runs this in that package's environment.

The one argument is the job as JSON, or --check to test only that the package can be imported.
"""

import importlib.metadata
import json
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

# The defaults of the package's command line, where they differ from those of its Trainer, and the
# augmentation that its README gives for small data sets.
SETTINGS = {
    "batch_size": 10,
    "gradient_accumulate_every": 4,
    "attn_res_layers": [32],
    "disc_output_size": 1,
    "aug_prob": 0.25,
    "aug_types": ["translation", "cutout", "color"],
    "num_workers": 0,  # it starts its workers again at each epoch, which is slow for a small set
}
EMA_START = 25_000  # until this step the package resets its averaged generator every 1,000 steps
MAX_NAN_ATTEMPTS = 3  # as in its command line
HAS_GPU = torch.cuda.is_available()


def import_package() -> Any:
    """The package insists on CUDA. Without a GPU, its requests for CUDA get the CPU instead."""
    with mock.patch("torch.cuda.is_available", return_value=True):
        import lightweight_gan.lightweight_gan as package
    if not HAS_GPU:

        class CpuTorch:
            def __getattr__(self, name: str) -> Any:
                return (lambda _: torch.device("cpu")) if name == "device" else getattr(torch, name)

        package.torch = CpuTorch()
        torch.Tensor.cuda = torch.nn.Module.cuda = lambda self, *_: self
    return package


def build_trainer(package: Any, job: dict[str, Any], scratch_directory: str) -> Any:
    side, _, channel_count = job["shape"]
    trainer = package.Trainer(
        base_dir=scratch_directory,
        image_size=side,
        greyscale=channel_count == 1,
        transparent=channel_count == 4,
        use_aim=False,
        **SETTINGS | job["settings"],
    )
    trainer.evaluate = lambda *_, **__: None  # progress grids would take from its training time
    trainer.set_data_src(job["images"])
    if len(trainer.dataset) < trainer.batch_size:  # its loader would never yield a batch
        sys.exit(f"error: batch_size is {trainer.batch_size}, which exceeds the number of images")
    trainer.init_GAN()
    return trainer


def get_stateful_parts(trainer: Any) -> dict[str, Any]:
    gan = trainer.GAN
    return {"gan": gan, "generator": gan.G_opt, "discriminator": gan.D_opt}


def save_checkpoint(trainer: Any, path: Path, seconds: float) -> None:
    state = {name: part.state_dict() for name, part in get_stateful_parts(trainer).items()}
    torch.save(state | {"steps": trainer.steps, "seconds": seconds}, path.with_suffix(".partial"))
    path.with_suffix(".partial").replace(path)


def restore_checkpoint(trainer: Any, path: Path) -> float:
    """Returns the seconds that it has trained for."""
    state = torch.load(path, map_location="cpu")
    for name, part in get_stateful_parts(trainer).items():
        part.load_state_dict(state[name])
    trainer.steps = state["steps"]
    trainer.save(trainer.checkpoint_num)  # after a NaN, it reloads its own latest checkpoint
    return state["seconds"]


def set_seed(seed: int) -> None:
    random.seed(seed)
    torch.manual_seed(seed)


def take_step(package: Any, trainer: Any) -> None:
    for _ in range(MAX_NAN_ATTEMPTS):
        try:
            return trainer.train()
        except package.NanException:
            continue
    sys.exit(f"error: lightweight-gan diverged at step {trainer.steps}")


def write_snapshot(trainer: Any, snapshot: dict[str, Any], count: int, seconds: float) -> None:
    trainer.GAN.eval()
    generator = trainer.GAN.GE if trainer.steps > EMA_START else trainer.GAN.G
    images = trainer.generate_(generator, torch.randn(count, trainer.latent_dim).cuda(0))
    pixels = images.mul(255).round().byte().permute(0, 2, 3, 1).cpu().numpy()
    np.save(f"{snapshot['stem']}.npy", np.ascontiguousarray(pixels))
    record = {
        "method": f"lightweight-gan {importlib.metadata.version('lightweight-gan')}",
        "multiple": snapshot["multiple"],
        "seconds": seconds,
        "steps": trainer.steps,
        "device": torch.cuda.get_device_name() if HAS_GPU else "CPU",
    }
    Path(f"{snapshot['stem']}.json").write_text(json.dumps(record))
    print(json.dumps(record), flush=True)


def train_gan(package: Any, job: dict[str, Any], scratch_directory: str) -> None:
    """Like ganntk's, its time includes one start-up. Saving and pausing do not count."""
    set_seed(job["seed"])
    trainer, checkpoint = build_trainer(package, job, scratch_directory), Path(job["checkpoint"])
    seconds = time.time() - job["start_time"]
    if checkpoint.exists():
        seconds = restore_checkpoint(trainer, checkpoint)
        set_seed(job["seed"] + (trainer.steps << 32))  # so that it does not repeat its first draws
    for snapshot in job["snapshots"]:
        while seconds < snapshot["seconds"]:
            step_start = time.monotonic()
            take_step(package, trainer)
            seconds += time.monotonic() - step_start
            if time.time() > job["pause_time"] and seconds < snapshot["seconds"]:
                save_checkpoint(trainer, checkpoint, seconds)
                print(f"step {trainer.steps}, {seconds:.0f} of {snapshot['seconds']:.0f} s")
                return
        save_checkpoint(trainer, checkpoint, seconds)
        write_snapshot(trainer, snapshot, job["count"], seconds)
    checkpoint.unlink()


def main() -> None:
    package = import_package()
    if sys.argv[1] != "--check":
        with tempfile.TemporaryDirectory() as scratch_directory:
            train_gan(package, json.loads(sys.argv[1]), scratch_directory)


if __name__ == "__main__":
    main()
