"""The loss that is minimised: a weighted mean of the GA-NTK losses of its terms."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from ganntk.backend.sharding import shard_batch
from ganntk.discriminator.heads import evaluate_heads
from ganntk.discriminator.solution import LossName
from ganntk.kernel import Kernel
from ganntk.optimization.features import Normalization
from ganntk.optimization.reconstruction import compute_reconstruction_loss
from ganntk.optimization.terms import BoundTerm
from ganntk.types import Images

# The factor on K between images of different classes. D then compares mostly within a class, and
# the classes still share what they have in common.
CROSS_CLASS_FACTOR = 0.2


class LossAndGradient(NamedTuple):
    loss: Any
    gradient: Any
    outputs: Any  # D of the first term, averaged over its heads: the reals, then the generated


class ObjectiveInputs(NamedTuple):
    """The arguments of the objective besides the images. Sequences have an entry for each term."""

    normalization: Normalization
    times: Any
    offsets: Any
    real_grams: Any  # K(X, X) of each head where it never changes, or None
    progress: Any  # compared with each term's `start`
    prepared_reals: Any = None  # of each aligned term, and None for the others


def compute_class_scale(labels: np.ndarray) -> np.ndarray | None:
    """The factor on each entry of K, or None if there is one class."""
    if not labels.any():
        return None
    return np.asarray(np.where(labels[:, None] == labels, 1, CROSS_CLASS_FACTOR), np.float32)


@dataclass(frozen=True)
class Objective:
    terms: tuple[BoundTerm, ...]
    loss_name: LossName
    tolerance: float | None  # of the matrix exponential; None for full accuracy
    mesh: Mesh | None
    has_teachers: bool = False  # real i teaches fake i, and the reconstruction loss is added

    def evaluate(
        self, reals: Images, fakes: Images, labels: np.ndarray, inputs: ObjectiveInputs
    ) -> LossAndGradient:
        """With the gradient in `fakes`. `labels` are those of the reals and then the fakes."""
        class_scale = compute_class_scale(labels)
        results = []
        for index, term in enumerate(self.terms):
            evaluate = functools.partial(self._evaluate_term, index, class_scale, inputs)
            if term.start:
                skip = functools.partial(_get_zeros, len(labels))
                results.append(
                    lax.cond(inputs.progress >= term.start, evaluate, skip, reals, fakes)
                )
            else:
                results.append(evaluate(reals, fakes))
        total_weight = sum(term.weight for term in self.terms)
        loss, gradient = (sum(result[i] for result in results) / total_weight for i in (0, 1))
        if self.has_teachers:
            error, error_gradient = jax.value_and_grad(compute_reconstruction_loss)(fakes, reals)
            loss, gradient = loss + error, gradient + error_gradient
        return LossAndGradient(loss, gradient, results[0].outputs)

    def compute_real_grams(self, reals: Images, normalization: Normalization) -> list[Array]:
        """K(X, X) for each term and head, of terms that use no offset."""
        offset = jnp.zeros(2, jnp.int32)
        return [
            _map_heads(term.kernel.gram, term.extract(reals, normalization, offset))
            for term in self.terms
        ]

    def remove_mesh(self) -> "Objective":
        """The same objective, computed on the calling device."""
        terms = tuple(
            dataclasses.replace(term, kernel=Kernel(term.kernel.engine))
            if isinstance(term.kernel, Kernel)
            else term
            for term in self.terms
        )
        return dataclasses.replace(self, terms=terms, mesh=None)

    def _evaluate_term(
        self,
        index: int,
        class_scale: np.ndarray | None,
        inputs: ObjectiveInputs,
        reals: Images,
        fakes: Images,
    ) -> LossAndGradient:
        term = self.terms[index]
        if term.aligned_loss is not None:
            evaluate = jax.value_and_grad(term.aligned_loss.evaluate, has_aux=True)
            (loss, outputs), gradient = evaluate(
                fakes[0], inputs.prepared_reals[index], self.loss_name
            )
            return LossAndGradient(term.weight * loss, term.weight * gradient[None], outputs)

        def extract(images: Images) -> Array:
            return term.extract(images, inputs.normalization, inputs.offsets[index])

        def evaluate_shard(time: Array, reals: Array, fakes: Array, *real_gram: Array) -> Any:
            uses_scale = class_scale is not None and term.extractor.uses_labels
            scale = jnp.asarray(class_scale) if uses_scale else None
            return evaluate_heads(
                term.kernel, reals, fakes, time, self.tolerance, self.loss_name, scale, *real_gram
            )

        fake_features, features_vjp = jax.vjp(extract, fakes)
        losses, gradients, outputs = shard_batch(
            self.mesh if term.head_count > 1 else None,
            evaluate_shard,
            inputs.times[index],
            extract(reals),
            fake_features,
            *([] if inputs.real_grams is None else [inputs.real_grams[index]]),
        )
        weight = term.weight / term.head_count
        gradient = weight * features_vjp(gradients)[0]
        return LossAndGradient(weight * losses.sum(), gradient, outputs.mean(0))


def _map_heads(function: Any, features: Array) -> Array:
    """A single head is not put in a loop, so that its kernel can use a mesh."""
    return jnp.asarray(
        function(features[0])[None] if len(features) == 1 else lax.map(function, features)
    )


def _get_zeros(image_count: int, reals: Images, fakes: Images) -> LossAndGradient:
    zeros = (jnp.zeros(shape, fakes.dtype) for shape in ((), fakes.shape, image_count))
    return LossAndGradient(*zeros)
