"""An architecture as data: the one description that every kernel engine reads."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

from pydantic import Field

from ganntk.config.fields import NonNegative, Positive, Table
from ganntk.errors import InputError

MAX_LAYERS = 256
MAX_WINDOW = 32
# A larger first bias stands in for the hidden ones. On patches of photographs and drawings, this
# gives the gradient a cosine of 0.99 with that of the network that has them; 0.1 in all gives 0.73.
FIRST_BIAS_PER_LAYER = 0.2

type Extent = Annotated[int, Field(ge=1, le=MAX_WINDOW, strict=True)]


class Affine(Table):
    """A layer with weights and a bias. The variances are the paper's σw² and σb²."""

    weight_variance: Positive = 1.4615
    bias_variance: NonNegative = 0.1


class Dense(Affine):
    """Fully connected. It flattens whatever positions are left."""

    type: Literal["dense"] = "dense"


class Conv(Affine):
    type: Literal["conv"] = "conv"
    size: Extent = 3
    stride: Extent = 1
    padding: Literal["same", "valid"] = "same"


class Activation(Table):
    type: Literal["relu", "erf", "gelu"]


class AvgPool(Table):
    type: Literal["avg_pool"] = "avg_pool"
    size: Extent = 2
    stride: Extent = 2
    padding: Literal["same", "valid"] = "same"


class GlobalPool(Table):
    type: Literal["global_pool"] = "global_pool"


class Residual(Table):
    """x + layers(x)."""

    type: Literal["residual"] = "residual"
    layers: "Layers"


type Layer = Annotated[
    Dense | Conv | Activation | AvgPool | GlobalPool | Residual, Field(discriminator="type")
]
type Layers = Annotated[tuple[Layer, ...], Field(min_length=1, max_length=MAX_LAYERS)]
type Name = Literal["fnn", "cnn-mnist", "cnn-cifar10", "cnn-celeba"]

RELU = Activation(type="relu")


def build_paper_network(conv_count: int, hidden_count: int) -> Layers:
    """The paper's family: stride-2 convolutions, hidden dense layers, and an output layer."""
    convolutions = (Conv(size=4, stride=2), RELU) * conv_count
    return (*convolutions, *(Dense(), RELU) * hidden_count, Dense())


def build_mlp(depth: int, hidden_bias: bool) -> Layers:
    """A dense network with `depth` ReLUs.

    Without `hidden_bias` only the first layer has a bias. The kernel is then a function of one
    angle, and its cost does not grow with `depth`.
    """
    if hidden_bias:
        return build_paper_network(0, depth)
    first = Dense(bias_variance=FIRST_BIAS_PER_LAYER * depth)
    return (first, *(RELU, Dense(bias_variance=0.0)) * depth)


NAMED: dict[str, Layers] = {
    "fnn": build_paper_network(0, 2),
    "cnn-mnist": build_paper_network(2, 1),
    "cnn-cifar10": build_paper_network(3, 0),
    "cnn-celeba": build_paper_network(4, 0),
}


def resolve_network(architecture: str | Layers, height: int, width: int) -> Layers:
    """Every layer of the network, output layer included, checked against the image size."""
    layers = NAMED[architecture] if isinstance(architecture, str) else architecture
    if not isinstance(layers[-1], Dense):
        layers = (*layers, Dense())
    if sum(1 for _ in walk_layers(layers)) > MAX_LAYERS:
        raise InputError(f"kernel.architecture has more than {MAX_LAYERS} layers")
    first = next(layer for layer in walk_layers(layers) if isinstance(layer, Affine))
    if first.bias_variance == 0:
        raise InputError(
            "the first conv or dense layer of kernel.architecture needs a bias_variance above 0",
            "without it the kernel has no gradient at an all-zero image",
        )
    _check_layers(layers, (height, width), gaussian=False, key="kernel.architecture")
    return layers


def walk_layers(layers: Iterable[Layer]) -> Iterator[Layer]:
    """Each layer, with those inside residual blocks."""
    for layer in layers:
        yield layer
        if isinstance(layer, Residual):
            yield from walk_layers(layer.layers)


def count_output_positions(layer: Conv | AvgPool, extent: int) -> int:
    """How many positions a sliding window leaves along an axis."""
    start_count = extent if layer.padding == "same" else extent - layer.size + 1
    return -(-start_count // layer.stride)


type Grid = tuple[int, ...]  # (height, width), or () once the positions are gone


def _check_layers(layers: Layers, grid: Grid, *, gaussian: bool, key: str) -> tuple[Grid, bool]:
    """Propagate the spatial shape through `layers`. Activations and sums need Gaussian inputs."""
    for index, layer in enumerate(layers):
        name = f"{key}[{index}] ({layer.type})"
        if isinstance(layer, Conv | AvgPool | GlobalPool) and not grid:
            raise InputError(f"{name} follows a dense or global_pool layer, which leaves no grid")
        if isinstance(layer, Activation | Residual) and not gaussian:
            raise InputError(
                f"{name} must follow a conv or dense layer",
                "the kernel has a closed form only there",
            )
        match layer:
            case Conv() | AvgPool():
                before, grid = grid, tuple(count_output_positions(layer, extent) for extent in grid)
                if min(grid) < 1:
                    raise InputError(
                        f"{name} has size {layer.size}, but its input is {before[0]}x{before[1]}",
                        'use padding = "same", a smaller size or larger images',
                    )
            case Dense() | GlobalPool():
                grid = ()
            case Residual():
                inner = _check_layers(
                    layer.layers, grid, gaussian=True, key=f"{key}[{index}].layers"
                )
                if inner != (grid, True):
                    raise InputError(
                        f"{name} must keep the shape of its input and end in a conv or dense layer",
                        'for example: layers = [{type = "relu"}, {type = "conv"}]',
                    )
        gaussian = isinstance(layer, Affine) or (gaussian and not isinstance(layer, Activation))
    return grid, gaussian
