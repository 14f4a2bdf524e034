"""The learned joint histogram of Liao et al. (2006)."""

import math
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int32, Shaped

from ..geometry.checks import is_traced
from ..geometry.linalg import dot
from ..geometry.summary import opaque, single
from .divergences import jsd
from .histograms import LEVELS, joint_histogram, memberships, unit_range
from .mapping import map_image, match_histogram

#: The intensity mappings. "exact" is the paper's Eq. 8 with discrete histograms, "smooth" is its
#: differentiable counterpart with Parzen histograms, and "none" only rescales each image.
MAPPINGS = ("smooth", "exact", "none")
#: Two beam directions that are less than this many degrees apart count as the same view.
SAME_VIEW = 20


@final
class Prior(eqx.Module):
    """The joint histogram of registered X-rays and DRRs, as returned by `learn_prior`.

    It records which gray levels of the two images occur together when the pose is right.

    Attributes:
        counts: The number of pixels for each of the 256 gray levels of the X-ray (rows) and of the
            DRR (columns), with all views pooled.
        views: One such histogram for each view, or None. A registration uses these if they exist.
        directions: The beam direction of each view (`Camera.direction`), in the cameras' world.
    """

    counts: Int32[Array, "*batch levels levels"]
    views: Int32[Array, "*batch views levels levels"] | None = None
    directions: Float[Array, "*batch views 3"] | None = None

    @classmethod
    def from_images(
        cls,
        xray: Float[Array, "r c"],
        drr: Float[Array, "r c"],
        mask: Shaped[Array, "r c"] | None = None,
    ) -> "Prior":
        """The prior of one registered pair of images.

        The gray levels of each image span its range of values within the mask.
        """
        counts = joint_histogram(unit_range(xray, mask), unit_range(drr, mask), LEVELS, mask=mask)
        return cls(jnp.round(counts).astype(jnp.int32))

    def __repr__(self) -> str:
        if (counts := single(self.counts, 2)) is None:
            return opaque("Prior", self.counts, 2)
        count = 1 if self.views is None else len(self.views)
        views = f", in {count} views" if count > 1 else ""
        return f"Prior({counts.sum():,} pixels at {len(counts)} gray levels{views})"

    def merge(self, other: "Prior") -> "Prior":
        """Pool two priors, after mapping the gray levels of `other` to those of this one (Eq. 8).

        Views that are under 20 degrees apart are pooled, and the others stay separate. If either
        prior has no `views`, everything is pooled into one histogram.
        """
        counts, views, directions = _pooled(self.counts, other.counts), self.views, self.directions
        if views is None or directions is None or other.views is None or other.directions is None:
            return Prior(counts)
        for view, direction in zip(other.views, other.directions, strict=True):
            degrees = degrees_between(directions, direction)
            nearest, is_new = degrees.argmin(), degrees.min() >= SAME_VIEW
            pooled = _pooled(views[nearest], view)
            views = views.at[nearest].set(jnp.where(is_new, views[nearest], pooled))
            # Under jit the number of views cannot depend on the values, so a pooled view is stored
            # twice.
            if is_traced(is_new) or is_new:
                direction = jnp.where(is_new, direction, directions[nearest])
                views = jnp.concatenate([views, jnp.where(is_new, view, pooled)[None]])
                directions = jnp.concatenate([directions, direction[None]])
        return Prior(counts, views, directions)

    def nearest(self, direction: Float[Array, "3"]) -> tuple["Prior", Float[Array, ""]]:
        """The prior of the view nearest to a beam direction, and the angle to it in degrees.

        The direction is a unit vector in the cameras' world. A prior that has no `views` is
        returned whole, with an angle of 0.
        """
        if self.views is None or self.directions is None:
            return self, jnp.zeros((), jnp.float32)
        degrees = degrees_between(self.directions, direction)
        return Prior(jnp.asarray(self.views)[degrees.argmin()]), degrees.min()

    @eqx.filter_jit
    def joint(self, bins: int = 32, *, parzen: bool = False) -> Float[Array, "bins bins"]:
        """The counts, regrouped into the bins that `joint_histogram` uses."""
        share = memberships(jnp.linspace(0, 1, len(self.counts), dtype=jnp.float32), bins, parzen)
        counts = self.counts.astype(jnp.float32)
        return jnp.einsum("ia,ij,jb->ab", share, counts, share, precision="highest")

    @eqx.filter_jit
    def mapped(
        self,
        image: Float[Array, "r c"],
        side: int,
        mask: Shaped[Array, "r c"] | None = None,
        mapping: str = "smooth",
    ) -> Float[Array, "r c"]:
        """Map an image to the training images' intensity scale, from 0 to 1.

        `side` is 0 if the image is an X-ray, and 1 if it is a DRR.
        """
        check_mapping(mapping)
        image = unit_range(image, mask)
        if mapping == "none":
            return image
        return map_image(image, self.counts.sum(1 - side), mask=mask, smooth=mapping == "smooth")

    @eqx.filter_jit
    def divergence(
        self,
        xray: Float[Array, "r c"],
        drr: Float[Array, "r c"],
        mask: Shaped[Array, "r c"] | None = None,
        *,
        bins: int = 32,
        mapping: str = "smooth",
    ) -> Float[Array, ""]:
        """The Jensen-Shannon divergence in bits between this prior and a pair of images.

        Both images are `mapped` before their joint histogram is computed.
        """
        mapped = self.mapped(xray, 0, mask, mapping)
        return self.divergence_of_mapped(mapped, drr, mask, bins, mapping)

    def divergence_of_mapped(
        self,
        xray: Float[Array, "r c"],
        drr: Float[Array, "r c"],
        mask: Shaped[Array, "r c"] | None,
        bins: int,
        mapping: str,
    ) -> Float[Array, ""]:
        """`divergence` for an X-ray that is already `mapped`, so a solver maps it only once."""
        drr, parzen = self.mapped(drr, 1, mask, mapping), mapping != "exact"
        seen = joint_histogram(xray, drr, bins, mask=mask, parzen=parzen)
        return jsd(self.joint(bins, parzen=parzen), seen)


def degrees_between(a: Float[Array, "... 3"], b: Float[Array, "... 3"]) -> Float[Array, "..."]:
    """The angle in degrees between unit vectors. It only selects a view, so it has no gradient."""
    cosine = jax.lax.stop_gradient(dot(a, b))
    return jnp.arccos(jnp.clip(cosine, -1, 1)) * (180 / math.pi)


@jax.jit
def _pooled(counts: Int32[Array, "n n"], other: Int32[Array, "m m"]) -> Int32[Array, "n n"]:
    rows, columns = (match_histogram(other.sum(i), counts.sum(i)) for i in (1, 0))
    return counts.at[rows[:, None], columns].add(other)


def check_mapping(mapping: str) -> None:
    """Raise a ValueError unless the name is one of `MAPPINGS`."""
    if mapping not in MAPPINGS:
        raise ValueError(f"mapping must be one of {', '.join(MAPPINGS)}, not {mapping!r}")
