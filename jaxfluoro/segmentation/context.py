"""The `context` method: a small neural network that predicts a pixel's path from its features."""

import itertools
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Integer, PRNGKeyArray

from ..geometry.linalg import product
from ..projection.paths import PathBins
from .atlas import Atlas
from .bins import measures_bone
from .draws import uniform
from .features import Features

# The width and the number of hidden layers, the batch size, and the peak learning rate.
_WIDTH, _DEPTH, _BATCH, _RATE = 96, 3, 384, 4e-3
# In the loss, a missed pixel of an instrument costs as much as this many false positives.
_MISS_WEIGHT = 3
# The first outputs are scalars (padding, error and foreign logit). The rest correct the path.
_SCALARS = 3


@final
class Network(eqx.Module):
    """A multilayer perceptron that corrects the atlas's estimate of a path.

    Attributes:
        weights: The weight matrix of each layer.
        biases: The bias of each layer.
        center: The mean of each input, which is subtracted from it.
        spread: The standard deviation of each input, which it is then divided by.
        scale: The typical size of a correction to each coordinate of an embedded path.
    """

    weights: tuple[Float[Array, "..."], ...]
    biases: tuple[Float[Array, "..."], ...]
    center: Float[Array, "*batch inputs"]
    spread: Float[Array, "*batch inputs"]
    scale: Float[Array, "*batch inner"]


class Prediction(NamedTuple):
    """The network's outputs for some pixels.

    Attributes:
        points: The embedded paths.
        padding: Their padding, as a fraction of a path's total length.
        error: The expected EMD in HU from the predicted path to the true one.
        foreign: The logit of the probability that the pixel shows an instrument.
    """

    points: Float[Array, "*n inner"]
    padding: Float[Array, "*n"]
    error: Float[Array, "*n"]
    foreign: Float[Array, "*n"]


class Examples(NamedTuple):
    """Training pixels: their stacked `Features` and true outputs. Only those in `field` count."""

    inputs: Float[Array, "*n inputs"]
    points: Float[Array, "*n inner"]
    padding: Float[Array, "*n"]
    field: Bool[Array, "*n"]
    foreign: Bool[Array, "*n"]


def predict(network: Network, atlas: Atlas, inputs: Float[Array, "n inputs"]) -> Prediction:
    """Run the network on each pixel's stacked `Features`."""
    features = Features.from_stacked(inputs)
    state = (inputs - network.center) / network.spread
    for weight, bias in zip(network.weights[:-1], network.biases[:-1], strict=True):
        state = jax.nn.relu(product(state, weight) + bias)
    state = product(state, network.weights[-1]) + network.biases[-1]
    scalars, correction = jnp.split(state, [_SCALARS], 1)
    padding, log_error, foreign = scalars.T
    return Prediction(
        points=_atlas_points(atlas, features) + network.scale * correction,
        padding=features.atlas_padding + 0.03 * padding,
        error=network.scale.sum() * jnp.exp(jnp.clip(log_error, -6, 6)),
        foreign=3 * foreign - 3,
    )


@jax.jit
def start_training(atlas: Atlas, examples: Examples, key: PRNGKeyArray) -> tuple[Network, Any]:
    """An untrained network, which returns the atlas's estimate, and its optimizer's state."""
    flat = _as_list(examples)
    points, inputs = (part[: len(part) // 29] for part in (flat.points, flat.inputs))
    scale = jnp.abs(points - _atlas_points(atlas, Features.from_stacked(inputs))).mean(0) + 1e-4
    sizes = [inputs.shape[1], *[_WIDTH] * _DEPTH, _SCALARS + scale.size]
    shapes = list(itertools.pairwise(sizes))
    random = 2 * uniform(key, 0, (_DEPTH, max(sizes), _WIDTH)) - 1
    weights = [random[i, :size] * (3 / size) ** 0.5 for i, size in enumerate(sizes[:_DEPTH])]
    network = Network(
        (*weights, jnp.zeros(shapes[-1], jnp.float32)),
        tuple(jnp.zeros(size, jnp.float32) for size in sizes[1:]),
        inputs.mean(0),
        inputs.std(0) + 1e-3,
        scale,
    )
    return network, _optimizer().init((network.weights, network.biases))


@jax.jit
def train(
    state: tuple[Network, Any],
    atlas: Atlas,
    bins: PathBins,
    examples: Examples,
    first: int | Integer[Array, ""],
    last: int | Integer[Array, ""],
    total: int | Integer[Array, ""],
) -> tuple[Network, Any]:
    """Run the Adam steps from `first` to `last` of a schedule of `total` steps."""
    examples = _as_list(examples)
    network, count = state[0], len(examples.points)
    bone = jnp.where(measures_bone(bins), 1 / network.scale, 0)

    def with_layers(layers: Any) -> Network:
        return Network(layers[0], layers[1], network.center, network.spread, network.scale)

    def loss(layers: Any, batch: Examples) -> Float[Array, ""]:
        prediction = predict(with_layers(layers), atlas, batch.inputs)
        residual = jnp.abs(prediction.points - batch.points)
        is_xray, typical = Features.from_stacked(batch.inputs).is_xray, network.scale.sum()
        # Bone is thin and so adds little to the EMD. It therefore has a loss term of its own.
        path = (2 - 1.5 * is_xray) * residual.sum(-1) / typical + 0.3 * product(residual, bone)
        path += 3 * jnp.abs(prediction.padding - batch.padding)
        # The predicted error is the mean of an exponential distribution, fitted by its likelihood.
        emd = jax.lax.stop_gradient(residual.sum(-1))
        error = emd / prediction.error + jnp.log(prediction.error)
        foreign = jax.nn.softplus(jnp.where(batch.foreign, -prediction.foreign, prediction.foreign))
        foreign *= jnp.where(batch.foreign, _MISS_WEIGHT, 1)
        return jnp.mean(batch.field * (~batch.foreign * (path + 0.05 * error) + foreign))

    def step(number: Integer[Array, ""], state: Any) -> Any:
        # Consecutive examples come from different images, so a batch needs no shuffling.
        start = number.astype(jnp.uint32) * _BATCH % (count - _BATCH + 1)
        batch = jax.tree.map(
            lambda part: jax.lax.dynamic_slice_in_dim(part, start, _BATCH), examples
        )
        gradients = jax.grad(loss)(state[0], batch)
        changes, moments = _optimizer().update(gradients, state[1])
        done = ((number + 0.5) / total).astype(jnp.float32)
        rate = _RATE * jnp.minimum(20 * done, 1 - done)
        return jax.tree.map(lambda old, change: old - rate * change, state[0], changes), moments

    layers, moments = jax.lax.fori_loop(
        first, last, step, ((network.weights, network.biases), state[1])
    )
    return with_layers(layers), moments


def _as_list(examples: Examples) -> Examples:
    """Flatten examples of shape [pixels, images, ...] into one list."""
    return jax.tree.map(lambda part: jax.lax.collapse(part, 0, 2), examples)


def _optimizer() -> Any:
    import optax

    return optax.scale_by_adam(b2=0.99)


def _atlas_points(atlas: Atlas, features: Features) -> Float[Array, "n inner"]:
    return atlas.mean + product(features.atlas_components, atlas.basis)
