"""The twin pose: a second pose at which a solid casts almost the same shadow in one view.

A solid that is reflected along the beam casts the same shadow, but a reflection is not a pose. If
the solid is nearly symmetric, as most implants are, a second reflection in its own plane of
symmetry turns that mirror image into a rigid pose.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...control import choose, take
from ...geometry.eager import library
from ...geometry.linalg import (
    invert_affine,
    matmul,
    product,
    reflection,
    transform,
    unit,
)
from ...geometry.pose import Pose
from ...projection.pyramid import Outline, VolumePyramid
from ...stages import stage
from ..assess import Assessment, with_rivals
from ..assess.match import score_of
from ..beam_frame import beam_frame
from ..refine import Scene, refine
from ..result import Status
from ..solve import FROM_COARSE
from ..terms.correlation import LocalNCC
from ..views import may_have_twin
from .hypotheses import NEAR, Search, spiral
from .refinement import RANKING_SOLVER

# Poses that differ by fewer degrees than this count as one.
_SAME = 4.0


def has_twin(volume: VolumePyramid, scene: Scene) -> bool:
    """Whether a twin must be looked for: for a mesh, in one view whose camera is not refined."""
    return may_have_twin(volume.depths is not None, len(scene.views.image)) and scene.leeway is None


def with_twin(
    volume: VolumePyramid,
    scene: Scene,
    pose: Pose,
    loss: Any,
    verdict: Assessment,
    start: Pose | None,
    search: Search | None,
) -> Assessment:
    """Refine the twin of a pose, and add it to the assessment's alternatives.

    `loss` is the image term's loss at the pose. A twin outside the search's range about the start
    makes the result ambiguous only if it fits better than the pose.
    """
    degrees = np.inf if start is None else 3**0.5 * (search or NEAR).degrees

    def look() -> Assessment:
        near = scene._replace(starts=_twin_starts(volume.outline, scene, pose))
        found = refine(volume, near, LocalNCC(), RANKING_SOLVER, FROM_COARSE)
        xp, fit = library(found, verdict, start), found.linearization.fit  # pyright: ignore
        twin = xp.asarray(found.values.matrix)[None]
        known = xp.asarray(verdict.alternatives)
        known = xp.concatenate([xp.asarray(pose.matrix)[None], known[1:]])
        is_known = (degrees_between(known, twin) < _SAME) & (verdict.alternative_scores > 0)
        share = score_of(xp.asarray(fit.losses)) / xp.maximum(score_of(loss), 1e-6)  # pyright: ignore
        is_far = degrees_between(xp.asarray((start or pose).matrix), twin) > degrees
        return with_rivals(verdict, Pose(jnp.asarray(twin)), share * ~is_known.any(), is_far)

    return choose(verdict.status == int(Status.OK), look, lambda: verdict)


def degrees_between(first: Any, second: Any) -> Any:
    """The angle between the rotations of two matrices, or of two stacks of them."""
    xp, trace = library(first, second), (first * second)[..., :3, :3].sum((-2, -1))
    return xp.degrees(xp.arccos(xp.clip((trace - 1) / 2, -1, 1)))


@stage
def _twin_starts(outline: Outline, scene: Scene, pose: Pose) -> Pose:
    """The twin, from the solid's best plane of symmetry through its center of mass."""
    mass, points = outline.masses()
    middle = product(mass / mass.sum(), points)
    polar, azimuth = spiral(0.0, 1.0).astype(np.float32).T
    normals = (
        np.stack([np.cos(azimuth), np.sin(azimuth), 1 / np.tan(polar)], 1) * np.sin(polar)[:, None]
    )

    def overlap(normal: Float[Array, "3"]) -> Float[Array, ""]:
        voxel_from_point = matmul(
            invert_affine(outline.grid_frames[-1]), reflection(normal, middle)
        )
        indices = transform(voxel_from_point, points[::11]) - 1
        return product(
            mass[::11], jax.scipy.ndimage.map_coordinates(outline.overview, list(indices.T), 1)
        )

    symmetry = reflection(jnp.asarray(normals)[jax.vmap(overlap)(normals).argmax()], middle)
    center = pose.apply(middle)
    ray = unit(center - beam_frame(take(scene.views.camera, 0), center).source)
    twin = matmul(reflection(ray, center), matmul(pose.matrix, symmetry))
    return Pose(jnp.broadcast_to(twin, scene.starts.matrix.shape))  # pyright: ignore
