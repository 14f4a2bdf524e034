"""What tracking one body and tracking several share: the loop over frames, and the forecast."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..derivatives import not_differentiable
from ..geometry.checks import is_traced
from ..geometry.pose import Pose
from ..geometry.xray import Xray
from ..stages import is_tracing, stage
from .job import checked_xrays
from .result import Result
from .terms.objective import AbstractObjective

# The fraction of the last frame's motion that the next is expected to repeat. It is under 1, so
# that the forecast overshoots less where the motion reverses.
_MOMENTUM = 0.8


def checked_instants(
    frames: Iterable[Xray | Sequence[Xray]], pose: Pose | None, objective: AbstractObjective
) -> Iterator[list[Xray]]:
    """Each frame's X-rays, after checking that they are like the others'."""
    kinds = set()
    for frame in frames:
        xrays = checked_xrays(frame, pose, objective)
        kinds.add(tuple((xray.image.shape, xray.require_camera().limits) for xray in xrays))
        if len(kinds) > 1:
            break
        yield xrays
    if len(kinds) != 1:
        raise ValueError(
            "give one or more frames, all with the same number and shapes of views, and the same "
            "limits on their cameras"
        )


def follow_all(
    follow: Callable[[Any, Any, list[Xray]], tuple[Any, Result]],
    fixed: Any,
    carry: Any,
    first: list[Xray],
    rest: Iterator[list[Xray]],
) -> Result:
    """The stacked results of `follow(fixed, carry, xrays)`, which also gives the next carry."""
    if is_traced((fixed, first, carry)) or is_tracing():
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), first, *rest)
        return _scan(follow, fixed, jax.tree.map(jnp.asarray, carry), stacked)
    results = []
    for xrays in itertools.chain([first], rest):
        carry, result = follow(fixed, carry, xrays)
        results.append(jax.tree.map(np.array, result))
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


@eqx.filter_jit
def _scan(follow: Any, fixed: Any, carry: Any, frames: list[Xray]) -> Result:
    fixed, frames = not_differentiable((fixed, frames), "track has no derivative; register has one")
    return jax.lax.scan(lambda carry, xrays: follow(fixed, carry, xrays), carry, frames)[1]


@stage
def forecast(
    last: Float[ArrayLike, "*n 4 4"], before: Float[ArrayLike, "*n 4 4"], points: Any
) -> Float[Array, "*n 4 4"]:
    """The next frame's poses, if each body goes on moving as it did from `before` to `last`.

    Each turns about its own one of `points`, which is in its volume's frame.
    """

    def one(last: Array, before: Array, point: Array) -> Array:
        now, then = Pose(last), Pose(before)
        twist = (now @ then.inverse()).log(then.apply(point))
        return now.perturb(_MOMENTUM * twist, now.apply(point)).matrix

    return jnp.vectorize(one, signature="(m,m),(m,m),(k)->(m,m)")(last, before, points)
