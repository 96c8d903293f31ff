"""Generated images descend in groups, each with its own real images and discriminators.

The guard works by excluding the reals that some generated image resembles. Too many images at once
leave no real free, and then they turn into copies or into noise.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from ganntk.backend.sharding import shard_batch
from ganntk.backend.xla import get_chunk, is_cpu_backend
from ganntk.optimization import copy_guard
from ganntk.optimization.objective import LossAndGradient, Objective, ObjectiveInputs
from ganntk.types import Images, cycle_labels

MAX_ACCELERATOR_GROUPS = 64


@dataclass(frozen=True)
class ImageGroups:
    """A group and its batch are class-balanced, or else are one image and reals of its class."""

    image_count: int  # of generated images
    size: int  # generated images in a group; the first images also pad the last group
    batch_size: int  # reals in each group's batch
    candidate_count: int  # reals from which the guard selects each batch
    class_count: int = 1

    @property
    def count(self) -> int:
        return count_groups(self.image_count, self.size)

    def get_labels(self, length: int) -> np.ndarray:
        """The labels of a batch of `length` generated images, reals or candidates."""
        return cycle_labels(np.arange(length), self.class_count)

    def get_group_labels(self) -> np.ndarray:
        """The labels of a group's reals and then its images, up to their numbering."""
        return cycle_labels(
            np.arange(self.batch_size + self.size), min(self.class_count, self.size)
        )

    def select_reals(
        self,
        mesh: Mesh | None,
        candidates: Array,
        margins: Array,
        fakes: Images,
        *,
        erase_only: bool,
    ) -> tuple[Array, Images]:
        """Each group's batch, as indices into its candidates; and the repulsion of each fake."""
        labels = self.get_labels(self.candidate_count), self.get_labels(self.batch_size)

        def select(candidates: Images, margins: Array, fakes: Images) -> tuple[Array, Images]:
            return copy_guard.select_reals(
                candidates, margins, fakes, *labels, erase_only=erase_only
            )

        if self.count == 1:
            indices, repulsion = select(candidates[0], margins[0], fakes)
            return indices[None], repulsion
        indices, repulsion = _map_groups(mesh, select, candidates, margins, fakes[self._members])
        return indices, self._sum_members(repulsion)

    def evaluate(
        self, objective: Objective, reals: Array, fakes: Images, inputs: ObjectiveInputs
    ) -> LossAndGradient:
        """The mean loss of the groups. `reals` is uint8 (groups, batch_size, h, w, c)."""
        labels = self.get_group_labels()

        def evaluate_group(
            objective: Objective, reals: Images, fakes: Images, prepared: Any
        ) -> LossAndGradient:
            reals = reals.astype(fakes.dtype) / 255
            return objective.evaluate(
                reals, fakes, labels, inputs._replace(prepared_reals=prepared)
            )

        if self.count == 1:
            return evaluate_group(
                objective, reals[0], fakes, jax.tree.map(lambda x: x[0], inputs.prepared_reals)
            )
        loss, gradient, outputs = _map_groups(
            objective.mesh,
            functools.partial(evaluate_group, objective.remove_mesh()),
            reals,
            fakes[self._members],
            inputs.prepared_reals,
            # A group of one image is far too small to occupy an accelerator.
            batch_size=None if self.size > 1 or is_cpu_backend() else MAX_ACCELERATOR_GROUPS,
        )
        real_outputs, fake_outputs = (x.ravel() for x in jnp.split(outputs, [self.batch_size], 1))
        outputs = jnp.concatenate([real_outputs, fake_outputs[: self.image_count]])
        return LossAndGradient(loss.mean(), self._sum_members(gradient) / self.count, outputs)

    @property
    def _members(self) -> np.ndarray:
        indices = np.arange(self.count * self.size, dtype=np.int32) % self.image_count
        return indices.reshape(self.count, self.size)

    def _sum_members(self, by_member: Array) -> Images:
        flat, count = by_member.reshape(-1, *by_member.shape[2:]), self.image_count
        return flat[:count].at[: len(flat) - count].add(flat[count:])


def count_groups(image_count: int, group_size: int) -> int:
    return -(-image_count // group_size)


def _map_groups[T](
    mesh: Mesh | None, function: Callable[..., T], *arrays: Any, batch_size: int | None = None
) -> T:
    """The devices share the groups, and each takes its own in turn, `batch_size` at a time."""

    def map_shard(arrays: tuple[Any, ...], indices: Array) -> T:
        results: T = lax.map(
            lambda i: function(*get_chunk(arrays, i)), indices, batch_size=batch_size
        )
        return results

    return shard_batch(mesh, map_shard, arrays, jnp.arange(len(arrays[0])))
