"""Evaluate: how good and how new a set of images is, beside real images and trivial baselines."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ganntk.api.evaluation_features import NETWORKS, ComparisonSets, compute_feature_metrics
from ganntk.api.evaluation_inputs import (
    MAX_REALS,
    MIN_IMAGES,
    EvaluationInputs,
    ImageSet,
    load_inputs,
)
from ganntk.backend.devices import Devices, use_devices
from ganntk.backend.filters import average_pool
from ganntk.backend.task_pool import map_on_devices
from ganntk.config.settings import NeighbourSettings
from ganntk.metrics import baselines, detail, ssim, warped_copies
from ganntk.metrics.classification import LabelledImages, compare_training_sets
from ganntk.metrics.copy_detection import CopyDetectionResult, CopyDetector
from ganntk.metrics.distribution import frechet_distance
from ganntk.neighbours.index import select_pool
from ganntk.progress import SILENT, Progress
from ganntk.reporting.tables import describe_encoder
from ganntk.storage import outputs
from ganntk.storage.atomic import write_json
from ganntk.storage.grids import build_nearest_sheet
from ganntk.storage.image_files import write_png
from ganntk.storage.run_directory import EVALUATION, NEAREST, RunDirectory
from ganntk.training.run_data import DataArgument
from ganntk.types import Pixels

# The size of the Gaussian sample by whose KID the others are divided, and the most images in the
# two trivial columns. At this size that KID has a standard error of a few percent.
BASELINE_COUNT = 256
MAX_WARP_TESTED_IMAGES = 128  # each takes about 0.1 s on a CPU core
MAX_SSIM_IMAGES = 256  # each is compared with every training image, window by window
SSIM_WINDOWS = {"am_ssim": ssim.AM_SSIM_WINDOW, "best_ssim": ssim.STANDARD_WINDOW}
MAX_PIXEL_SIDE = 32  # larger images are pooled for the Fréchet distance on pixels
MAX_CLASSIFIER_IMAGES = 2000  # of each set; the solve is cubic in their number

type Table = dict[str, dict[str, Any]]  # the metrics of each column


def evaluate(
    target: DataArgument | None = None,
    *,
    data: DataArgument | None = None,
    labels: Any = None,
    held_out: DataArgument | None = None,
    held_out_labels: Any = None,
    overrides: Mapping[str, Any] | None = None,
    weights: str | Path | None = None,
    out: str | Path | None = None,
    device: str = "all",
    progress: Progress = SILENT,
) -> dict[str, Any]:
    """Measure how good and how new images are, and write evaluation.json and nearest.png.

    Args:
        target: A run (by default the latest), or any images: a source or an (N, H, W, C) array.
        data: The training images, as a source or an array. A run knows its own source.
        labels: The labels of that array.
        held_out: Real images that training never saw, as a source or an array.
        held_out_labels: The labels of that array, for the accuracy of a classifier.
        overrides: Settings for reading `data`, by dotted key.
        weights: A directory with the feature networks' weights. By default they are downloaded.
        out: The output directory. By default the run, or a new one in outputs/.
        device: "all", "cpu", or card numbers such as "0,2".
        progress: Receives messages and progress.

    Returns:
        The content of evaluation.json. Its "figures" hold the metrics of the "generated" images,
        and of the baselines "real", "copier" and "gaussian". See docs/evaluation.md.

    Example:
        >>> import numpy as np, ganntk
        >>> reals = np.random.default_rng(0).random((40, 16, 16, 3))
        >>> result = ganntk.evaluate(reals[:4], data=reals[:20], held_out=reals[20:])
        >>> result["figures"]["generated"]["copy_rate"]
        1.0
    """
    directory = outputs.parse_output_directory(out)
    inputs = load_inputs(target, data, labels, held_out, held_out_labels, overrides or {}, progress)
    run_path = inputs.run.path if inputs.run else None
    if directory:
        is_ours = RunDirectory(directory).read_evaluation() is not None
        outputs.check_replaceable(directory, [] if is_ours else [EVALUATION, NEAREST], run_path)
    sets, originals = _build_sets(inputs)
    table: Table = {name: {"count": len(x)} for name, x in sets.columns.items()}
    remarks = _describe_sample_sizes(sets)
    with use_devices(device) as devices:
        sheet = _add_copy_rates(table, sets, originals, devices, progress)
        _add_ssim(table, sets, originals, devices, progress)
        _add_pixel_metrics(table, sets)
        remarks += _add_feature_metrics(table, sets, weights, devices, progress)
        classifier = _evaluate_classifier(inputs, remarks)
    encoder = inputs.encoder if inputs.encoder in {x.weights.repository for x in NETWORKS} else None
    if encoder:
        remarks.insert(0, describe_encoder(encoder))

    directory = (
        directory or run_path or outputs.create_numbered_directory(outputs.OUTPUTS, "evaluation")
    )
    outputs.register_outputs(outputs.create_output_directory(directory), [NEAREST, EVALUATION])
    write_png(directory / NEAREST, sheet)
    result = {
        "figures": table,
        "reals": len(sets.reference),
        "reals_seen": inputs.held_out is None,
        "encoder": encoder,
        "classifier": classifier,
        "remarks": remarks,
        "sheet": str(directory / NEAREST),
    }
    write_json(directory / EVALUATION, result)
    return result


def _build_sets(inputs: EvaluationInputs) -> tuple[ComparisonSets, dict[str, Pixels]]:
    """The sets, and for each column that is not empty, the images of which it may hold copies."""
    images, training = inputs.generated.images, inputs.training.images
    # A stream for each set, so that its cached features stay valid when another set changes.
    real_rng, copier_rng, gaussian_rng = map(np.random.default_rng, range(3))
    # The "real" column and the reference never overlap.
    pool = inputs.held_out.images if inputs.held_out else training
    real_count = min(len(images), len(pool) // 2)
    real_rows, other_rows = np.split(real_rng.permutation(len(pool)), [real_count])
    gaussian = baselines.sample_gaussian_fit(training, BASELINE_COUNT, gaussian_rng)
    columns = {
        "generated": images,
        "real": pool[real_rows],
        "copier": baselines.sample_copies(training, min(len(images), BASELINE_COUNT), copier_rng),
        "gaussian": gaussian[: len(images)],
    }
    originals = {name: training for name, x in columns.items() if len(x)}
    if real_count and not inputs.held_out:
        originals["real"] = training[other_rows]
    return ComparisonSets(columns, pool[other_rows[:MAX_REALS]], gaussian), originals


def _describe_sample_sizes(sets: ComparisonSets) -> list[str]:
    image_count, real_count = (len(sets.columns[name]) for name in ("generated", "real"))
    remarks = []
    if real_count < image_count:
        remarks.append(
            f"There are enough real images for only {real_count} in the real column, "
            "so its metrics are not at the same sample size."
        )
    if image_count > BASELINE_COUNT:
        remarks.append(
            f"The copier and gaussian columns have {BASELINE_COUNT} images. The Fréchet distances, "
            "recall and coverage depend on that count."
        )
    return remarks


def _add_copy_rates(
    table: Table,
    sets: ComparisonSets,
    originals: Mapping[str, Pixels],
    devices: Devices,
    progress: Progress,
) -> np.ndarray:
    """Returns the sheet of generated images beside their nearest training images."""
    training = originals["generated"]
    shared_detector, detections = CopyDetector(training), {}
    with progress.task("seeking copies", len(originals), "set") as update:
        for done, (name, others) in enumerate(originals.items(), 1):
            detector = shared_detector if others is training else CopyDetector(others)
            detections[name] = detector.detect(sets.columns[name])
            warped_rate = _measure_warped_rate(
                sets.columns[name], others, detections[name], devices
            )
            table[name]["copy_rate"] = min(
                1.0, float(detections[name].is_copy.mean()) + warped_rate
            )
            update(done, "")
    found = detections["generated"]
    return build_nearest_sheet(sets.columns["generated"], training, found.nearest, found.similarity)


def _measure_warped_rate(
    images: Pixels, training: Pixels, rigid: CopyDetectionResult, devices: Devices
) -> float:
    """The fraction of the first images that only the test for warped copies flags."""
    is_new = ~rigid.is_copy[:MAX_WARP_TESTED_IMAGES]
    if min(training.shape[1:3]) < warped_copies.MIN_SIDE or not is_new.any():
        return 0.0
    pool = select_pool(np.zeros(len(training), int), NeighbourSettings().pool)
    rows = np.union1d(pool, rigid.nearest[: len(is_new)])
    detector = warped_copies.WarpedCopyDetector(training[rows], devices)
    return float(detector.flag_copies(images[: len(is_new)][is_new]).sum() / len(is_new))


def _add_ssim(
    table: Table,
    sets: ComparisonSets,
    originals: Mapping[str, Pixels],
    devices: Devices,
    progress: Progress,
) -> None:
    def compute_mean(task: tuple[str, str]) -> float:
        name, key = task
        if name == "copier":  # each of its images is a training image
            return 1.0
        images = sets.columns[name][:MAX_SSIM_IMAGES]
        return float(ssim.compute_best_ssim(images, originals[name], SSIM_WINDOWS[key]).mean())

    tasks = [(name, key) for name in originals for key in SSIM_WINDOWS]
    with progress.task("SSIM", len(tasks), "set") as update:
        for index, mean in enumerate(map_on_devices(devices, compute_mean, tasks)):
            name, key = tasks[index]
            table[name][key] = mean
            update(index + 1, "")


def _add_pixel_metrics(table: Table, sets: ComparisonSets) -> None:
    def flatten(images: Pixels) -> np.ndarray:
        pooled = average_pool(images, -(-min(images.shape[1:3]) // MAX_PIXEL_SIDE))
        return np.asarray(pooled.reshape(len(images), -1), float) / 255

    real_detail, reference = detail.measure_fine_detail(sets.reference), flatten(sets.reference)
    for name, images in sets.columns.items():
        if len(images):
            table[name] |= detail.compute_detail_ratios(images, real_detail)
        if min(len(images), len(reference)) > 1:
            table[name]["pixel_frechet"] = frechet_distance(flatten(images), reference)


def _add_feature_metrics(
    table: Table,
    sets: ComparisonSets,
    weights: str | Path | None,
    devices: Devices,
    progress: Progress,
) -> list[str]:
    """Returns any remarks."""
    min_count = min(len(sets.reference), *map(len, sets.columns.values()))
    if min_count < MIN_IMAGES:
        return [
            f"The feature metrics need {MIN_IMAGES} images in each set, and one has {min_count}."
        ]
    remarks = []
    for network in NETWORKS:
        metrics, own_remarks = compute_feature_metrics(network, sets, weights, devices, progress)
        for name, row in metrics.items():
            table[name] |= row
        remarks += own_remarks
    return remarks


def _evaluate_classifier(inputs: EvaluationInputs, remarks: list[str]) -> dict[str, Any] | None:
    """None unless all three sets have classes in common. Appends any remark to `remarks`."""
    names = sorted({*(inputs.generated.classes or ())} & {*(inputs.training.classes or ())})
    if len(names) < 2:
        return None

    def select_images(image_set: ImageSet | None) -> LabelledImages:
        if image_set is None or image_set.classes is None:
            return LabelledImages(inputs.training.images[:0], np.array([], str))
        classes = np.array(image_set.classes)
        rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(classes, names)))
        rows = rows[:MAX_CLASSIFIER_IMAGES]
        return LabelledImages(image_set.images[rows], classes[rows])

    real, synthetic = select_images(inputs.training), select_images(inputs.generated)
    held_out = select_images(inputs.held_out)
    if len(held_out.images) < MIN_IMAGES:
        remarks.append(
            "To test whether these images help a classifier, give real images of the same classes "
            "as `held_out`."
        )
        return None
    sets = {"real": real, "synthetic": synthetic, "held_out": held_out}
    counts = {name: len(x.images) for name, x in sets.items()}
    return {"classes": len(names), "counts": counts} | compare_training_sets(*sets.values())
