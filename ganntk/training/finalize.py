"""The end of a run: its images are tested for copies, and written with the summary and report."""

from typing import Any, cast

import numpy as np

from ganntk.data import toys
from ganntk.errors import InputError
from ganntk.models.dinov2 import DINOV2_SMALL
from ganntk.models.trained_generator import (
    GeneratorFile,
    TrainedGenerator,
    read_generator,
    write_generator,
)
from ganntk.optimization.state import TrainState
from ganntk.progress import Progress
from ganntk.reporting.page import write_report
from ganntk.reporting.runs import fit_slope
from ganntk.storage.atomic import rename_aside
from ganntk.storage.grids import MAX_GRID_IMAGES, build_nearest_sheet
from ganntk.storage.image_files import write_png
from ganntk.storage.records import Outcome, Summary
from ganntk.storage.run_directory import NEAREST, RunDirectory
from ganntk.training import outcome, rejection_sampling
from ganntk.training.logger import TrainingLogger
from ganntk.training.provenance import compute_fingerprint
from ganntk.training.rejection_sampling import FilteredImages
from ganntk.training.trainer import Trainer
from ganntk.types import Pixels, SeedPath


def finalize_run(
    trainer: Trainer,
    state: TrainState,
    interruption: Outcome | None,
    seed_path: SeedPath,
    logger: TrainingLogger,
    run: RunDirectory | None,
    progress: Progress,
) -> tuple[Pixels, Summary]:
    """The images and the summary. With no `run`, nothing is written."""
    plan, step = trainer.plan, int(state.step)
    dataset, train = plan.dataset, plan.settings.train
    details: dict[str, Any] = {}
    generator_file = None
    if generator := plan.step.parameterization.export_generator(state):
        progress.say("testing the generator for copies")
        generator_file, result = _test_generator(trainer, generator)
        check = generator_file.check
        details["check"] = {
            "images": check.image_count,
            "copies": check.copy_count,
            "twins": check.duplicate_count,
            "chance": check.false_positive_rate,
            "passed": check.passed,
        }
    else:
        result = rejection_sampling.filter_descended(
            trainer, state, seed_path, train.count, progress
        )
    if plan.settings.neighbours.count and plan.settings.neighbours.encoder == "dinov2":
        details["encoder"] = DINOV2_SMALL.repository
    labels = plan.step.groups.get_labels(train.count)[result.indices]
    if plan.class_names:
        details["classes"] = [plan.class_names[label] for label in labels]
    if plan.is_plain_descent and (failed_step := int(state.stats.failed_step)):
        details["failed_step"] = failed_step
        details["safe_rate"] = outcome.find_safe_rate(trainer, state, seed_path)
    if plan.settings.data.source in toys.MODES:
        details |= toys.compute_mode_coverage(plan.settings.data.source, result.images / 255)
    common = {
        **trainer.compute_metrics(state),
        "outcome": outcome.classify_outcome(trainer, state, interruption),
        "tolerance": outcome.get_tolerance(trainer, state),
        "assumptions": outcome.check_assumptions(trainer, state),
        "images": len(result.images),
        "copies_found": result.copies_found,
        "left_out": result.left_out,
        "copies": [f"{index:05d}.png" for index in np.flatnonzero(result.is_copy)],
        "noise": outcome.has_failed_with_noise(plan, result.images, step),
        "skipped": dataset.skipped,
        "device": plan.devices.describe(),
        "slope": fit_slope(run.read_metrics()) if run else None,
    }
    summary = cast(Summary, common | details)
    if run is None:
        summary["seconds"] = logger.get_seconds()
        return result.images, summary

    if generator_file:
        _write_generator(run, generator_file)
    if len(result.images):
        run.write_grid(step, logger.build_grid(result.images, labels))
    if len(shown := result.images[:MAX_GRID_IMAGES]) and not dataset.is_points:
        detection = trainer.detector.detect(shown)
        sources = plan.sampler.get_pixels(result.sources[: len(shown)])
        sheet = build_nearest_sheet(
            shown, dataset.images, detection.nearest, detection.similarity, sources
        )
        write_png(run.path / NEAREST, sheet)
    summary["seconds"] = logger.get_seconds()
    run.write_result(result.images, summary)
    write_report([run], run.path, formats=("svg",))
    return result.images, summary


def _test_generator(
    trainer: Trainer, generator: TrainedGenerator
) -> tuple[GeneratorFile, FilteredImages]:
    dataset, train = trainer.plan.dataset, trainer.settings.train
    check, distances = rejection_sampling.check_generator(generator, dataset)
    seeds = np.arange(train.count, dtype=np.uint32)
    result = rejection_sampling.filter_generated(
        generator,
        rejection_sampling.build_generator_test(dataset, distances),
        seeds,
        generator.get_default_labels(seeds),
        has_guard=train.guard,
    )
    return GeneratorFile(generator, check, distances, compute_fingerprint(dataset)), result


def _write_generator(run: RunDirectory, content: GeneratorFile) -> None:
    """Different weights at that path are kept, as generator-STEP.safetensors."""
    path = run.generator_path
    if path.exists():
        try:
            is_same = np.array_equal(
                read_generator(path).generator.weights, content.generator.weights
            )
        except InputError:
            is_same = False
        if not is_same:
            rename_aside(path, run.get_generator_path(run.get_result_step() or 0).name)
    write_generator(path, content)
