"""Inspect: do this architecture and this λ suit these images?"""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ganntk.backend.devices import use_devices
from ganntk.config.architecture import Dense
from ganntk.config.files import load_settings
from ganntk.config.settings import Settings
from ganntk.discriminator import diagnostics
from ganntk.errors import InputError
from ganntk.kernel import Kernel
from ganntk.metrics.similarity import select_references
from ganntk.optimization.objective import compute_class_scale
from ganntk.optimization.parameterization import PixelParameterization
from ganntk.progress import SILENT, Progress
from ganntk.reporting import kernel_plots, plots
from ganntk.storage import outputs
from ganntk.storage.atomic import write_atomic, write_json
from ganntk.storage.checkpoint import Checkpoint
from ganntk.storage.run_directory import open_run
from ganntk.training.calibration import MAX_IMAGES, choose_typical_time
from ganntk.training.plan import TrainingPlan, build_plan
from ganntk.training.run_data import DataArgument, get_source, load_data, load_run_data

FINITE_WIDTH_IMAGES, RANDOM_FEATURE_IMAGES = 8, 128


def inspect_kernel(
    run: str | Path | None = None,
    *,
    config: str | Path | None = None,
    data: DataArgument | None = None,
    labels: Any = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    device: str = "all",
    progress: Progress = SILENT,
) -> dict[str, Any]:
    """Measure the whole-image kernel on a data set, and write plots and arrays.

    Args:
        run: Take this run's settings, and export its pixels as well.
        config: Otherwise, a preset's name or a TOML file.
        data: The images, as a source or an array.
        labels: The labels of that array.
        overrides: Any settings, by dotted key.
        out: An empty output directory. By default, a new one.
        device: "all", "cpu", or card numbers such as "0,2".
        progress: Receives messages and progress.

    Returns:
        The content of kernel.json: "gram", "time", "finite_width" and "random_features", which
        docs/kernel.md explains.

    Example:
        >>> import ganntk
        >>> tiny = {"data.size": 8, "data.limit": 40, "kernel.architecture": [{"type": "dense"}]}
        >>> ganntk.inspect_kernel(overrides=tiny)["gram"]["positive_semidefinite"]
        True
    """
    given = {"data.source": get_source(data), **(overrides or {})}
    directory = None if run is None else open_run(run)
    if directory and config:
        raise InputError("a run has its own settings, so it takes no `config`")
    if output_directory := outputs.parse_output_directory(out):
        outputs.check_empty(output_directory)
    settings = load_settings(directory.path / outputs.CONFIG if directory else config, given)
    checkpoint = directory.read_checkpoint() if directory else None
    if checkpoint and checkpoint.metadata.get("custom"):
        raise InputError(f"{run} was trained with custom parts, which its settings do not describe")

    with use_devices(device, dtype=settings.train.dtype) as devices:
        if directory:
            fingerprint = checkpoint.fingerprint if checkpoint else None
            dataset = load_run_data(directory, settings, fingerprint, data, labels, progress)
        else:
            dataset = load_data(settings, data, labels, progress)
        if len(dataset.distinct_indices) < 2:
            raise InputError(f"{settings.data.source} holds only one distinct image")
        plan = build_plan(_use_random_batches(settings), dataset, devices)
        gram, result = _measure_kernel(plan, progress)
        arrays = {"gram": gram, "spectrum": np.array(result["gram"]["eigenvalues"])}
        if checkpoint:
            arrays["z"] = _get_run_images(plan, checkpoint)

    parent = directory.path / "kernel" if directory else outputs.OUTPUTS
    output_directory = output_directory or outputs.create_numbered_directory(parent, "kernel")
    outputs.create_output_directory(output_directory)
    for name, figure in kernel_plots.iterate_figures(gram, result):
        outputs.register_outputs(output_directory, [f"{name}.png"])
        plots.write_figure(figure, output_directory / name, ("png", "pdf"))
    for name, array in arrays.items():
        np.save(buffer := io.BytesIO(), array)
        write_atomic(output_directory / f"{name}.npy", buffer.getvalue())
    result |= {"folder": str(output_directory), "arrays": [f"{name}.npy" for name in arrays]}
    write_json(output_directory / "kernel.json", result)
    return result


def _use_random_batches(settings: Settings) -> Settings:
    """Neighbour batches have no discriminator on whole images, so the default one is examined."""
    if settings.neighbours.count in ("auto", 0):
        return settings.replace(neighbours={"count": 0})
    automatic = Settings().model_dump()
    sections = {name: automatic[name] for name in ("kernel", "discriminator")}
    return settings.replace(neighbours={"count": 0}, train={"team": "auto"}, **sections)


def _get_run_images(plan: TrainingPlan, checkpoint: Checkpoint) -> np.ndarray:
    state, arrays = plan.step.init_state(np.random.default_rng(0)), checkpoint.arrays
    state = state._replace(params=arrays["params"], ema_params=arrays.get("ema_params"))
    return plan.step.parameterization.get_unrounded_images(state)


def _measure_kernel(plan: TrainingPlan, progress: Progress) -> tuple[np.ndarray, dict[str, Any]]:
    """Of the discriminator on whole images, scaled as in training."""
    term, groups, train = plan.step.objective.terms[0], plan.step.groups, plan.settings.train
    dataset, kernel = plan.dataset, term.kernel
    assert isinstance(kernel, Kernel)
    layers, output_layer = kernel.engine.layers, kernel.engine.layers[-1]
    assert isinstance(output_layer, Dense)

    # λ is chosen for a batch of this size, so D is given one: reals, and as many others again.
    batch = plan.calibration_images[: min(groups.batch_size + groups.size, MAX_IMAGES)]
    real_fraction = groups.batch_size / (groups.batch_size + groups.size)
    real_count = min(max(round(real_fraction * len(batch)), 1), len(batch) - 1)
    mean_colour = plan.calibration_images.mean((0, 1, 2), dtype=np.float64)
    noise, _ = PixelParameterization(
        len(batch) - real_count, dataset.shape, mean_colour, train.noise, train.dtype
    ).init_params(np.random.default_rng(0))
    shown = select_references(dataset.images)
    distinct = np.sort(np.unique(shown, axis=0, return_index=True)[1])[:FINITE_WIDTH_IMAGES]
    images = np.concatenate([shown / 255, batch, noise]).astype(train.dtype)

    def compute_features_and_gram(images: Array) -> tuple[Array, Array]:
        (features,) = term.extract(images, plan.normalization, jnp.zeros(2, jnp.int32))
        return features, kernel.gram(features)

    with progress.task("measuring", 2 + diagnostics.WIDTH_COUNT, "part") as update:
        features, full = map(np.asarray, plan.devices.jit(compute_features_and_gram)(images))
        gram, rest = full[: len(shown), : len(shown)], full[len(shown) :, len(shown) :]
        class_scale = compute_class_scale(groups.get_labels(len(batch)))
        real_gram, noise_gram = (
            rest[np.ix_(rows, rows)] * (1 if class_scale is None else class_scale)
            for rows in (np.arange(len(batch)), np.r_[:real_count, len(batch) : len(rest)])
        )
        automatic, requested = choose_typical_time([real_gram], term), plan.terms[0].time
        chosen = automatic if requested == "auto" else requested
        times = np.sort(np.append(automatic * np.geomspace(1e-3, 1e3, 48), chosen))
        curves = {
            "from_noise": diagnostics.measure_separation(noise_gram, real_count, times),
            "from_reals": diagnostics.measure_separation(real_gram, real_count, times),
        }
        update(1, "")
        finite_width = diagnostics.measure_finite_width(
            layers,
            features[distinct],
            gram[np.ix_(distinct, distinct)],
            lambda i: update(1 + i, ""),
        )
        random_features = diagnostics.measure_random_features(
            features[: min(len(shown), RANDOM_FEATURE_IMAGES)]
        )

    chosen_index = times.tolist().index(chosen)
    return gram, {
        "data": dataset.describe(),
        "duplicates": len(dataset.images) - len(dataset.distinct_indices),
        "engine": plan.settings.kernel.engine,
        "layers": [layer.type for layer in layers],
        "gram": diagnostics.measure_spectrum(gram, output_layer.bias_variance),
        "time": {
            "chosen": chosen,
            "automatic": automatic,
            **{f"chosen_{key}": curve[chosen_index] for key, curve in curves.items()},
            "times": times.tolist(),
            **curves,
        },
        "finite_width": finite_width,
        "random_features": random_features,
    }
