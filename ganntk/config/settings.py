"""The settings as a user gives them, with types and defaults. docs/settings.md explains them."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool

from ganntk.config.architecture import Layers, Name
from ganntk.config.data import DataSettings
from ganntk.config.fields import All, Auto, Count, Integer, NonNegative, Positive, Seed, Side, Table

ARRAY_SOURCE = "(array)"  # `data.source` of a run whose images were passed in memory

type StepCount = Annotated[Integer, Field(ge=0, le=10**9)]
type Fraction = Annotated[NonNegative, Field(le=1)]
type ProperFraction = Annotated[NonNegative, Field(lt=1)]
type Width = Annotated[Integer, Field(ge=1, le=512)]
type Engine = Literal["fused", "neural-tangents"]
type NeighbourCount = Literal[0] | Annotated[Integer, Field(ge=2, le=16)]
type RoundCount = Annotated[Integer, Field(ge=1, le=100)]
type EncoderName = Literal["dinov2", "gradients"]
type Backtracking = Literal["backtracking"]


class KernelSettings(Table):
    architecture: Auto | Name | Layers = "auto"
    engine: Auto | Engine = "auto"


class PatchSettings(Table):
    """A discriminator for each patch of a grid whose offset is redrawn at every step."""

    size: Annotated[Integer, Field(ge=2, le=64)] = 8
    reduce: Annotated[Integer, Field(ge=1, le=64)] = 1
    weight: Positive = 3.0
    depth: Annotated[Integer, Field(ge=1, le=32)] = 6
    hidden_bias: StrictBool = True
    sharpen: ProperFraction = 0.0
    edges: NonNegative = 0.0
    texture: StrictBool = False
    start: ProperFraction = 0.0
    time: Auto | Positive = "auto"


class DiscriminatorSettings(Table):
    loss: Literal["squared", "cross-entropy"] = "squared"
    time: Auto | Positive = "auto"
    reduce: Auto | Side = "auto"
    jitter: Auto | Side = "auto"
    patches: Auto | Annotated[tuple[PatchSettings, ...], Field(max_length=8)] = "auto"


class NeighbourSettings(Table):
    """A batch of aligned real images for each generated image, in place of random batches."""

    count: Auto | NeighbourCount = "auto"
    encoder: Auto | EncoderName = "auto"
    rounds: Auto | RoundCount = "auto"
    pool: Annotated[Integer, Field(ge=16, le=16384)] = 2048


class TrainSettings(Table):
    mode: Literal["pixels", "generator"] = "pixels"
    width: Auto | Width = "auto"
    by_class: Auto | StrictBool = "auto"
    count: Count = 64
    team: Auto | All | Count = "auto"
    steps: Auto | Count = "auto"
    certified_steps: Auto | StepCount = "auto"
    tolerance: NonNegative = 0.0
    seconds: Literal["none"] | Positive = "none"
    restarts: tuple[Count, ...] = ()
    batch: All | Count = 64
    settle: Auto | Fraction = "auto"
    optimizer: Literal["adam", "gd"] = "adam"
    learning_rate: Auto | Backtracking | Positive = "auto"
    noise: Annotated[Positive, Field(le=1)] = 0.2
    gradient_noise: NonNegative = 0.0
    gradient_noise_decay: NonNegative = 1.0  # above 0.5, the total variance is finite
    guard: StrictBool = True
    seed: Seed = 0
    dtype: Literal["float32", "float64"] = "float32"
    log_every: Count = 20
    checkpoint_every: Count = 1000


class Settings(Table):
    """Any value whose type allows it may be "auto". `ResolvedSettings` has none left."""

    data: DataSettings = Field(default_factory=DataSettings)
    kernel: KernelSettings = Field(default_factory=KernelSettings)
    discriminator: DiscriminatorSettings = Field(default_factory=DiscriminatorSettings)
    neighbours: NeighbourSettings = Field(default_factory=NeighbourSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)

    def replace(self, **sections: dict[str, Any]) -> Self:
        """A validated copy in which the given keys of the given sections are changed."""
        tree = self.model_dump()
        return self.model_validate({name: tree[name] | sections.get(name, {}) for name in tree})

    def flatten(self) -> dict[str, Any]:
        """Every value by its dotted key, as TOML would hold it."""
        return {
            f"{section}.{key}": value
            for section, table in self.model_dump().items()
            for key, value in table.items()
        }
