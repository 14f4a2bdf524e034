"""A CT as DRRs of water and of bone, for `Detector`."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..geometry.camera import Camera
from ..geometry.pose import Pose
from ..geometry.volume import WATER, Volume, attenuation
from .materials import attenuation_of
from .prepared import Prepared
from .render import render

# The densest soft tissue, at 100 HU.
_SOFT = 1.1 * WATER


def render_materials(
    volume: Volume | Prepared, camera: Camera, pose: Pose | None = None
) -> dict[str, Float[Array, "rows columns"]]:
    """A CT's DRR in two parts, "water" and "bone", which sum to `render`'s and go to `Detector`.

    A voxel is water up to 100 HU, cortical bone from about 1760 HU, and a mixture of the two
    between. So metal or contrast in the CT itself counts as bone.
    """
    parts = _split(volume.volume if isinstance(volume, Prepared) else volume)
    return {name: render(part, camera, pose) for name, part in parts.items()}


@jax.jit
def _split(volume: Volume) -> dict[str, Volume]:
    values, cortical = attenuation(volume).values, attenuation_of("bone")
    bone = jnp.maximum(jnp.minimum((values - _SOFT) * (cortical / (cortical - _SOFT)), values), 0)
    parts = {"water": values - bone, "bone": bone}
    return {name: Volume(x, volume.world_from_voxel, "attenuation") for name, x in parts.items()}
