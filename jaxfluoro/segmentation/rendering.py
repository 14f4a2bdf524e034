"""The first stage of learning: rendering the training views and their paths."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, PRNGKeyArray

from ..devices import replicate, spread
from ..geometry.camera import Camera
from ..geometry.checks import is_traced
from ..geometry.pose import Pose
from ..projection.paths import PathBins, paths_and_padding
from ..projection.prepared import Prepared
from ..projection.render import render
from .distance import embed
from .ends import Ends, find_ends, share_past
from .examples import Views
from .views import ViewRange, sample_views, training_range

#: The maximum number of calls that a stage is split into. With few calls queued, Python runs ahead,
#: and JAX compiles the next stage while this one runs. For the same reason the stages use
#: `jax.jit`, since `eqx.filter_jit` waits for its result.
CALLS = 12


def render_views(
    volume: Prepared,
    camera: Camera,
    pose: Pose,
    bins: PathBins,
    total: int,
    view_range: ViewRange,
    key: PRNGKeyArray,
    mesh: Mesh | None,
    report: Callable[[str, int, int, Any], None],
) -> Views:
    """Render `total` random views near the camera's.

    `report` is called after each chunk of views, with an array that it can wait for.
    """
    center, head, ends = _measure_volume(volume, pose)
    cameras = sample_views(camera, center, total, training_range(view_range), key=key, head=head)
    rendered = _blank(total, camera.shape, bins.edges.size - 2)
    shared = replicate((volume, pose, bins, cameras, ends), mesh)
    devices = mesh.size if mesh else 1
    chunk = devices * math.ceil(total / (CALLS * devices))
    for first in range(0, total, chunk):
        index = np.minimum(np.arange(first, first + chunk, dtype=np.int32), total - 1)
        rendered, tails = _fill(rendered, index, spread(_render_view, index, shared, mesh), bins)
        if first == 0 and not is_traced(tails):
            _check_tails(np.asarray(tails))
        report("rendering", int(index[-1]) + 1, total, tails)
    return rendered


def _check_tails(tails: Float[np.ndarray, " inner"]) -> None:
    """Raise a ValueError if a view cannot be that of a CT.

    `tails` is the mean fraction of the view's paths that lies above each inner edge of the HU bins.
    """
    if tails[0] <= 0:
        raise ValueError("the camera sees only air; check its isocenter, the pose and the unit")
    if tails[-1] > tails[0] / 2:
        raise ValueError(
            "most of the volume is denser than any bone; signatures need a CT in HU, or "
            "attenuation with water at 0.02/mm"
        )


@jax.jit
def _measure_volume(
    volume: Prepared, pose: Pose
) -> tuple[Float[Array, "3"], Float[Array, "3"], Ends]:
    """The volume's center and head direction in the camera's world, and its `Ends`."""
    return pose.apply(volume.corners.mean(0)), pose.rotation[:, 2], find_ends(volume.volume)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _blank(views: int, shape: tuple[int, int], inner: int) -> Views:
    drr, padding = jnp.zeros((2, views, *shape), jnp.float32)
    return Views(drr, padding, jnp.zeros((views, *shape, inner), jnp.float16), jnp.zeros_like(drr))


def _render_view(
    index: Array, volume: Prepared, pose: Pose, bins: PathBins, cameras: Camera, ends: Ends
) -> Views:
    camera = jax.tree.map(lambda part: part[index], cameras)
    paths, padding = paths_and_padding(volume, camera, pose, bins)
    points = embed(paths, bins).astype(jnp.float16)
    return Views(render(volume, camera, pose), padding, points, share_past(ends, camera, pose))


@functools.partial(jax.jit, donate_argnums=0)
def _fill(
    rendered: Views, index: Any, views: Views, bins: PathBins
) -> tuple[Views, Float[Array, " inner"]]:
    """Write views into `rendered`. Also return the first view's `tails`, for `_check_tails`."""
    rendered = jax.tree.map(lambda whole, part: whole.at[index].set(part), rendered, views)
    return rendered, rendered.points[0].mean((0, 1), jnp.float32) / jnp.diff(bins.centers)
