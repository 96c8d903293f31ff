"""The settings of a run, in which no value is "auto"."""

from pydantic import StrictBool

from ganntk.config.architecture import Layers, Name
from ganntk.config.data import DataSettings
from ganntk.config.fields import All, Count, Positive, Side
from ganntk.config.settings import (
    Backtracking,
    DiscriminatorSettings,
    EncoderName,
    Engine,
    Fraction,
    KernelSettings,
    NeighbourCount,
    NeighbourSettings,
    PatchSettings,
    RoundCount,
    Settings,
    StepCount,
    TrainSettings,
    Width,
)


class ResolvedDataSettings(DataSettings):
    size: Side | tuple[Side, Side]
    mirror: StrictBool


class ResolvedKernelSettings(KernelSettings):
    architecture: Name | Layers
    engine: Engine


class ResolvedPatchSettings(PatchSettings):
    time: Positive


class ResolvedDiscriminatorSettings(DiscriminatorSettings):
    time: Positive
    reduce: Side
    jitter: Side
    patches: tuple[ResolvedPatchSettings, ...]


class ResolvedNeighbourSettings(NeighbourSettings):
    count: NeighbourCount
    encoder: EncoderName
    rounds: RoundCount


class ResolvedTrainSettings(TrainSettings):
    width: Width
    by_class: StrictBool
    team: All | Count
    steps: Count
    certified_steps: StepCount
    settle: Fraction
    learning_rate: Backtracking | Positive


class ResolvedSettings(Settings):
    """Every setting of a run, frozen, as in its config.toml.

    Attributes:
        data, kernel, discriminator, neighbours, train: The tables of docs/settings.md.

    Example:
        >>> import ganntk
        >>> ganntk.train("theorem", dry_run=True).settings.train.learning_rate
        'backtracking'
    """

    data: ResolvedDataSettings
    kernel: ResolvedKernelSettings
    discriminator: ResolvedDiscriminatorSettings
    neighbours: ResolvedNeighbourSettings
    train: ResolvedTrainSettings

    @property
    def has_neighbour_batches(self) -> bool:
        """Whether the logged steps descend on them."""
        return bool(self.neighbours.count) and self.train.mode == "pixels"

    @property
    def is_distilled(self) -> bool:
        """Whether a generator learns images that were descended on neighbour batches."""
        return bool(self.neighbours.count) and self.train.mode == "generator"
