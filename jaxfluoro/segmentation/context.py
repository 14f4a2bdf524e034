"""The `context` method: a small network from a pixel's position and surroundings to its path."""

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

_WIDTH, _DEPTH, _BATCH, _RATE = 96, 3, 384, 4e-3
# A missed pixel of an instrument costs this many false alarms.
_RARE = 3
# The outputs before those for the path.
_SCALARS = 3


@final
class Network(eqx.Module):
    """A multilayer perceptron that corrects the atlas's path.

    Attributes:
        weights: Of each layer.
        biases: Of each layer.
        center: Subtracted from the inputs.
        spread: What the inputs are then divided by.
        scale: The usual size of a correction to each coordinate of an embedded path.
    """

    weights: tuple[Float[Array, "..."], ...]
    biases: tuple[Float[Array, "..."], ...]
    center: Float[Array, "*batch inputs"]
    spread: Float[Array, "*batch inputs"]
    scale: Float[Array, "*batch inner"]


class Prediction(NamedTuple):
    """Embedded paths, their fraction of padding, their expected EMD, and an instrument's logit."""

    points: Float[Array, "*n inner"]
    padding: Float[Array, "*n"]
    error: Float[Array, "*n"]
    foreign: Float[Array, "*n"]


class Examples(NamedTuple):
    """Pixels with their true paths. Those outside the field count for nothing."""

    inputs: Float[Array, "*n inputs"]
    points: Float[Array, "*n inner"]
    padding: Float[Array, "*n"]
    field: Bool[Array, "*n"]
    foreign: Bool[Array, "*n"]


def predict(network: Network, atlas: Atlas, inputs: Float[Array, "n inputs"]) -> Prediction:
    """The network's answer for each pixel."""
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
    """A network that repeats the atlas, and its optimizer's state."""
    some = _as_list(examples)
    points, inputs = (part[: len(part) // 29] for part in (some.points, some.inputs))
    scale = jnp.abs(points - _atlas_points(atlas, Features.from_stacked(inputs))).mean(0) + 1e-4
    sizes = [inputs.shape[1], *[_WIDTH] * _DEPTH, _SCALARS + scale.size]
    shapes = list(itertools.pairwise(sizes))
    luck = 2 * uniform(key, 0, (_DEPTH, max(sizes), _WIDTH)) - 1
    weights = [luck[i, :size] * (3 / size) ** 0.5 for i, size in enumerate(sizes[:_DEPTH])]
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
    """Take the steps from `first` to `last` of `total`, with Adam."""
    examples = _as_list(examples)
    network, count = state[0], len(examples.points)
    bone = jnp.where(measures_bone(bins), 1 / network.scale, 0)

    def with_layers(layers: Any) -> Network:
        return Network(layers[0], layers[1], network.center, network.spread, network.scale)

    def loss(layers: Any, batch: Examples) -> Float[Array, ""]:
        guess = predict(with_layers(layers), atlas, batch.inputs)
        wrong = jnp.abs(guess.points - batch.points)
        is_xray, usual = Features.from_stacked(batch.inputs).is_xray, network.scale.sum()
        # The EMD hardly feels bone, which is thin, so bone has a term of its own.
        path = (2 - 1.5 * is_xray) * wrong.sum(-1) / usual + 0.3 * product(wrong, bone)
        path += 3 * jnp.abs(guess.padding - batch.padding)
        error = jax.lax.stop_gradient(wrong.sum(-1)) / guess.error + jnp.log(guess.error)
        foreign = jax.nn.softplus(jnp.where(batch.foreign, -guess.foreign, guess.foreign))
        foreign *= jnp.where(batch.foreign, _RARE, 1)
        return jnp.mean(batch.field * (~batch.foreign * (path + 0.05 * error) + foreign))

    def step(number: Integer[Array, ""], state: Any) -> Any:
        # Consecutive examples come from different images, so a batch needs no shuffling.
        start = number.astype(jnp.uint32) * _BATCH % (count - _BATCH + 1)
        batch = jax.tree.map(
            lambda part: jax.lax.dynamic_slice_in_dim(part, start, _BATCH), examples
        )
        slopes = jax.grad(loss)(state[0], batch)
        changes, moments = _optimizer().update(slopes, state[1])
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
