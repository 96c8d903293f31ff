"""`sample` with `init`: choose the settings and data of an edit, and descend batch by batch."""

import dataclasses
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ganntk.backend.devices import Devices
from ganntk.config.settings import Settings
from ganntk.data import Dataset
from ganntk.errors import InputError
from ganntk.models.trained_generator import read_generator
from ganntk.neighbours.edits import Edit
from ganntk.optimization.parameterization import MaskedPixelParameterization, PixelParameterization
from ganntk.progress import Progress
from ganntk.storage.grids import PLACEHOLDER_GREY, SHEET_IMAGES, build_comparison_sheet
from ganntk.storage.sample_writer import SampleBatch
from ganntk.training import provenance
from ganntk.training.auto_method import uses_neighbours
from ganntk.training.edit_inputs import EditRequest, load_edit
from ganntk.training.edit_trainer import condition_trainer
from ganntk.training.neighbour_selection import (
    NeighbourSelector,
)
from ganntk.training.plan import Customization
from ganntk.training.rejection_sampling import FilteredImages
from ganntk.training.run_data import load_data, load_run_data
from ganntk.training.samplers import SampleRequest, build_sample_plan, descend_batch
from ganntk.training.trainer import Trainer, compile_plan


@dataclass(frozen=True)
class EditSampler:
    trainer: Trainer
    edit: Edit  # an entry for each input
    count: int
    class_names: list[str] = field(default_factory=list)
    is_tested = True
    _pairs: list[np.ndarray] = field(default_factory=list)

    def iterate_batches(self, progress: Progress) -> Iterator[tuple[FilteredImages, SampleBatch]]:
        batch_size = self.trainer.settings.train.count
        for batch_index, first in enumerate(range(0, self.count, batch_size)):
            size = min(batch_size, self.count - first)
            edit = self.edit.take((first + np.arange(batch_size) % size) % len(self.edit.inputs))
            trainer = condition_trainer(self.trainer, edit)
            result = descend_batch(trainer, batch_index, size, None, progress)
            is_hole = (edit.holes & edit.is_inpainting[:, None, None])[..., None]
            shown = np.where(is_hole, np.uint8(PLACEHOLDER_GREY), trainer.starts)[result.indices]
            self._pairs.extend(
                np.stack([shown, result.images], 1)[: SHEET_IMAGES - len(self._pairs)]
            )
            # File i is the result of input i, even if an earlier result was left out.
            numbers = (first + result.indices).tolist()
            yield result, SampleBatch(result.images, result.is_copy, numbers=numbers)

    def build_grid(self) -> np.ndarray | None:
        """Each input, with any hole in grey, beside its result."""
        pairs = np.array(self._pairs)
        return build_comparison_sheet(pairs[:, 0], pairs[:, 1:]) if len(pairs) else None


def open_edit_sampler(
    request: SampleRequest,
    edit_request: EditRequest,
    count: int | None,
    devices: Devices,
    customization: Customization,
    progress: Progress,
) -> EditSampler:
    run, checkpoint = request.run, request.run.read_checkpoint()
    is_generator = request.settings.train.mode == "generator"
    fingerprint = checkpoint.fingerprint if checkpoint else None
    if is_generator:
        fingerprint = fingerprint or read_generator(run.generator_path).fingerprint
    else:
        provenance.check_customization_given(run, checkpoint, customization)
    original = load_run_data(
        run, request.settings, fingerprint, request.data, request.labels, progress
    )
    if original.is_points:
        raise InputError(f"`init` needs a run on images, and {run.path} is one on points")
    dataset, size = original, edit_request.get_output_size(original.shape[:2])
    edit = load_edit(edit_request, (*size, original.shape[2]), progress)
    if size != original.shape[:2]:
        _check_originals(original, size)
        resized = request.settings.replace(data={"size": size})
        dataset = load_data(resized, request.data, request.labels, progress)

    count = count or len(edit.inputs)
    settings = _choose_settings(request, dataset, customization, is_resized=dataset is not original)
    plan = build_sample_plan(request, settings, dataset, count, devices, customization, progress)
    pixels = plan.step.parameterization
    assert isinstance(pixels, PixelParameterization)
    step = dataclasses.replace(
        plan.step, parameterization=MaskedPixelParameterization(**vars(pixels))
    )
    trainer = compile_plan(dataclasses.replace(plan, step=step))
    if trainer.selector and original.shape[2] == dataset.shape[2]:
        trainer = dataclasses.replace(
            trainer, selector=NeighbourSelector(trainer.plan, original.images)
        )
    return EditSampler(trainer, edit, count)


def _check_originals(dataset: Dataset, size: tuple[int, int]) -> None:
    scale = statistics.median_low(
        min(h / size[0], w / size[1]) for h, w in dataset.sizes.elements()
    )
    if scale < 1 and size[0] > dataset.shape[0]:
        limit = max(*dataset.shape[:2], int(scale * max(size)))
        raise InputError(
            f"`size` is {max(size)}, but most training images have detail only up to {limit}",
            "lower `size`, or train on larger images",
        )


def _choose_settings(
    request: SampleRequest, dataset: Dataset, customization: Customization, *, is_resized: bool
) -> Settings:
    """The run's own, without classes; or the defaults, where those add neighbour batches."""
    run = Settings.model_validate(request.settings.model_dump())
    train = run.train
    defaults = Settings(data=run.data).replace(train={"seed": train.seed, "dtype": train.dtype})
    is_own_usable = train.mode == "pixels" and not is_resized
    if (
        request.settings.has_neighbour_batches
        or customization.terms
        or (is_own_usable and not uses_neighbours(defaults, dataset, None))
    ):
        return run.replace(train={"by_class": False})
    return defaults.replace(
        train={"guard": train.guard or uses_neighbours(defaults, dataset, None)}
    )
