"""The paper's learning phase: from a CT and a viewpoint to `Signatures`."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, PRNGKeyArray

from ..devices import replicate, spread
from ..geometry.camera import Camera
from ..geometry.pose import Pose
from ..geometry.volume import Volume
from ..projection.paths import PathBins
from ..projection.prepared import Prepared, prepare
from ..projection.render import checked_view
from .atlas import Atlas, build_atlas
from .bins import PixelBins, measures_bone, path_bins
from .clusters import kmedians
from .context import start_training, train
from .distance import embed, unembed
from .examples import Views, blank_examples, calibrate, make_example, store_examples
from .neighbors import cost_table, describe_clusters
from .rendering import CALLS, render_views
from .signatures import Signatures
from .views import ViewRange

#: A callback that gets the name of a stage, its completed steps, and its total number of steps.
type Progress = Callable[[str, int, int], None]

#: The maximum number of training paths. Each takes about 200 bytes during learning.
MAX_PATHS = 2**26
#: The maximum number of gray levels. The table of Eq. 7 takes 192 bytes times its square.
MAX_LEVELS = 2048

# The default side of a training view in pixels, and the default number of views.
_SIDE, _VIEWS = 120, 80
# The maximum number of views in the atlas, and the number of extra views held out for calibration.
_ATLAS, _HELD_OUT = 160, 6
# The images that one call simulates. One call is made for every `_STEPS` training steps.
_IMAGES, _STEPS = 2 * _HELD_OUT, 320


def learn_signatures(
    volume: Volume | Prepared,
    camera: Camera,
    pose: Pose | None = None,
    *,
    key: PRNGKeyArray,
    views: int | None = None,
    view_range: ViewRange | None = None,
    shape: tuple[int, int] | None = None,
    bins: int | PathBins = 50,
    levels: int = 500,
    metric: str = "emd",
    steps: int = 3600,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
) -> Signatures:
    """Learn which paths through a CT give each pixel value, for views near one viewpoint.

    A path is the length of a ray in each bin of HU. Random training views are rendered, and the
    paths of each gray level (bin of pixel values) are clustered. The cluster centers, or
    clustroids, are fitted on at most 1,024 random paths of a gray level, and their weights count
    every path. Then a small network is trained for the `context` method of `segment`. Six more
    views are held out of training to calibrate the probabilities.

    Args:
        volume: A CT in HU, or as attenuation with water at 0.02/mm. It may be prepared.
        camera: The viewpoint and the field of view.
        pose: The pose of the volume in the camera's world. The default is the identity.
        key: A JAX random key.
        views: The number of training views. The default is 80, or 160 for a range of C-arm angles.
        view_range: How far the training views may be from the viewpoint. By default the patient may
            be rotated by 10 degrees and shifted by 15 mm on each axis.
        shape: The (rows, columns) of the training views. The default is the camera's shape, reduced
            to at most as many pixels as 120 x 120.
        bins: The number of HU bins of a path, or the bins themselves.
        levels: The number of gray levels.
        metric: The distance for clustering paths: "emd" (the earth mover's distance), or "l2" to
            reproduce the paper's comparison.
        steps: The number of training steps of the `context` network.
        mesh: Devices that share the rendering and the simulation. Each process then clusters and
            trains on its default device, and gets the same signatures.
        progress: A callback that gets the name of a stage, its completed steps, and its total.
    """
    pose, view_range = checked_view(camera, pose), view_range or ViewRange()
    shrink = min(1.0, _SIDE / math.sqrt(math.prod(camera.shape)))
    camera = camera.resize(shape or [max(1, round(size * shrink)) for size in camera.shape])
    if views is None:
        views = _ATLAS if view_range.primary or view_range.secondary else _VIEWS
    _check_sizes(views, camera.shape, levels, metric, steps)
    volume, keys = prepare(volume), list(jax.random.split(key, 5))
    bins = bins if isinstance(bins, PathBins) else path_bins(volume, bins)

    def report(stage: str, done: int, total: int, work: Any) -> None:
        if progress is not None:
            jax.block_until_ready(work)
            progress(stage, done, total)

    # The held-out views come last.
    total = views + _HELD_OUT
    rendered = render_views(volume, camera, pose, bins, total, view_range, keys[0], mesh, report)

    report("clustering", 0, 1, None)
    pixel_bins, atlas = _levels_and_atlas(rendered, bins, levels)
    clustered = _cluster(rendered, bins, pixel_bins, metric, keys[1], keys[4])
    described = (clustered[name] for name in ("neighbor_points", "neighbor_scales", "clustroids"))
    clustered["costs"] = cost_table(*described, bins)
    report("clustering", 1, 1, clustered)

    shared = replicate((rendered, atlas, bins, pixel_bins, keys[2]), mesh)
    # The held-out views are simulated first, once as DRRs and once as X-rays.
    number = np.arange(_IMAGES, dtype=np.int32)
    plan = views + number % _HELD_OUT, number >= _HELD_OUT, number
    held_out = spread(make_example, plan, shared, mesh)
    calls = min(max(1, steps // _STEPS), 4 * CALLS)
    report("simulating", 1, calls + 1, held_out)
    examples = blank_examples(held_out[0], calls)
    for call in range(calls):
        # Of every five training images, two are DRRs and three are simulated X-rays.
        number = number + _IMAGES
        plan = number % min(views, _ATLAS), number % 5 >= 2, number
        examples = store_examples(examples, spread(make_example, plan, shared, mesh)[0], call)
        report("simulating", call + 2, calls + 1, examples)
    del rendered, shared

    state = start_training(atlas, examples, keys[3])
    for first, last in _spans(0, steps):
        state = train(state, atlas, bins, examples, first, last, steps)
        report("training", last, steps, state)
    temperatures, match = calibrate(state[0], atlas, bins, clustered, held_out)
    return Signatures(
        bins=bins,
        pixel_bins=pixel_bins,
        camera=camera,
        view_range=view_range,
        atlas=atlas,
        network=state[0],
        temperatures=temperatures,
        usual_match=match,
        **clustered,
    )


def _spans(start: int, stop: int) -> list[tuple[int, int]]:
    """Split a range into at most `CALLS` consecutive (first, last) parts."""
    return list(
        itertools.pairwise(sorted({start + (stop - start) * i // CALLS for i in range(CALLS + 1)}))
    )


def _check_sizes(views: int, shape: tuple[int, int], levels: int, metric: str, steps: int) -> None:
    if views < 2 or min(shape) < 8 or views * math.prod(shape) > MAX_PATHS:
        raise ValueError(
            "learning needs at least 2 views of 8x8 pixels, and at most 2^26 paths (one for each "
            f"pixel of each view), not {views} views of shape {shape}"
        )
    if not 1 <= levels <= MAX_LEVELS:
        raise ValueError(f"levels (the gray levels) must be from 1 to {MAX_LEVELS}, not {levels}")
    if metric not in ("emd", "l2"):
        raise ValueError(f"metric must be 'emd' or 'l2', not {metric!r}")
    if steps < 0:
        raise ValueError(f"steps must not be negative, not {steps}")


@functools.partial(jax.jit, static_argnames="levels")
def _levels_and_atlas(rendered: Views, bins: PathBins, levels: int) -> tuple[PixelBins, Atlas]:
    """The gray levels that span the training views, and the atlas of those views."""
    trained = rendered.drr[:-_HELD_OUT]
    pixel_bins = PixelBins(trained.min(), trained.max(), levels)
    drr, padding, points, past = (part[: min(len(trained), _ATLAS)] for part in rendered)
    shares = pixel_bins.fraction(drr), padding / bins.length
    return pixel_bins, build_atlas(*shares, points, past, measures_bone(bins))


@functools.partial(jax.jit, static_argnames="metric")
def _cluster(
    rendered: Views, bins: PathBins, pixel_bins: PixelBins, metric: str, *keys: PRNGKeyArray
) -> dict[str, Array]:
    """The fields of `Signatures` from `clustroids` to `neighbor_scales`."""
    # The held-out views get a gray level that is out of range, which leaves them out without
    # copying all the other views.
    levels = pixel_bins(rendered.drr).at[-_HELD_OUT:].set(pixel_bins.count).ravel()
    points = rendered.points.reshape(levels.size, -1)
    fit = functools.partial(kmedians, groups=levels, key=keys[0], group_count=pixel_bins.count)
    if metric == "emd":
        clusters = fit(points)
        clustroids = unembed(clusters.centers, bins)
    else:
        paths = jax.lax.map(lambda view: unembed(view, bins).astype(jnp.float16), rendered.points)
        clusters = fit(paths.reshape(levels.size, -1), metric="l2")
        clustroids = unembed(embed(clusters.centers, bins), bins)
    used = clusters.weights > 0
    index = jnp.minimum(levels * used.shape[1] + clusters.labels, used.size)
    # Each cluster's mean padding is summed in fixed point. Unlike a sum of floats, that does not
    # depend on the order of the terms, which varies from run to run on a GPU.
    unit = bins.length / 2**30
    terms = jnp.round(rendered.padding.ravel() / unit / clusters.weights.ravel()[index]).astype(
        jnp.int32
    )
    padding = unit * jax.ops.segment_sum(terms, index, used.size).reshape(used.shape)
    neighbor_points, scales, spreads = describe_clusters(
        rendered.points, index, embed(clustroids, bins), used, keys[1]
    )
    return {
        "clustroids": jnp.where(used[..., None], clustroids, 0),
        "weights": clusters.weights,
        "padding": padding,
        "spreads": spreads,
        "neighbor_points": neighbor_points,
        "neighbor_scales": scales,
    }
