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

#: The smooth counterpart of Eq. 8, with Parzen histograms; Eq. 8, with discrete ones; no mapping.
MAPPINGS = ("smooth", "exact", "none")
#: Beams that are less than this many degrees apart count as one view.
SAME_VIEW = 20


@final
class Prior(eqx.Module):
    """What `learn_prior` returns: how the gray levels of registered X-rays and DRRs go together.

    Attributes:
        counts: The pixels at each of 256 levels of the X-ray (rows) and of the DRR (columns), with
            all views pooled.
        views: The same for each view, which is what a registration uses, if the views are known.
        directions: Each view's `Camera.direction`.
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
        """From one registered pair of images. The levels span each one's range within the mask."""
        counts = joint_histogram(unit_range(xray, mask), unit_range(drr, mask), LEVELS, mask=mask)
        return cls(jnp.round(counts).astype(jnp.int32))

    def __repr__(self) -> str:
        if (counts := single(self.counts, 2)) is None:
            return opaque("Prior", self.counts, 2)
        count = 1 if self.views is None else len(self.views)
        views = f", in {count} views" if count > 1 else ""
        return f"Prior({counts.sum():,} pixels at {len(counts)} levels{views})"

    def merge(self, other: "Prior") -> "Prior":
        """Both priors' pixels, with the other's levels mapped to this one's by Eq. 8.

        Views under 20 degrees apart are pooled, and the rest are kept apart. If either prior does
        not know its views, all are pooled.
        """
        counts, views, directions = _pooled(self.counts, other.counts), self.views, self.directions
        if views is None or directions is None or other.views is None or other.directions is None:
            return Prior(counts)
        for view, direction in zip(other.views, other.directions, strict=True):
            degrees = degrees_between(directions, direction)
            nearest, is_new = degrees.argmin(), degrees.min() >= SAME_VIEW
            pooled = _pooled(views[nearest], view)
            views = views.at[nearest].set(jnp.where(is_new, views[nearest], pooled))
            # Under jit the number of views cannot follow the values, so a pooled one is repeated.
            if is_traced(is_new) or is_new:
                direction = jnp.where(is_new, direction, directions[nearest])
                views = jnp.concatenate([views, jnp.where(is_new, view, pooled)[None]])
                directions = jnp.concatenate([directions, direction[None]])
        return Prior(counts, views, directions)

    def nearest(self, direction: Float[Array, "3"]) -> tuple["Prior", Float[Array, ""]]:
        """The prior of the view that is nearest a beam's direction, and how many degrees off it is.

        A prior that does not know its views is taken whole, as 0 degrees off.
        """
        if self.views is None or self.directions is None:
            return self, jnp.zeros((), jnp.float32)
        degrees = degrees_between(self.directions, direction)
        return Prior(jnp.asarray(self.views)[degrees.argmin()]), degrees.min()

    @eqx.filter_jit
    def joint(self, bins: int = 32, *, parzen: bool = False) -> Float[Array, "bins bins"]:
        """The counts in fewer bins, as `joint_histogram` has them."""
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
        """An X-ray (side 0) or a DRR (side 1) on the training images' scale, from 0 to 1."""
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
        """The JSD in bits between this prior and a pair of images, after mapping both."""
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
        """`divergence` for an X-ray that is already `mapped`. A solver maps it only once."""
        drr, parzen = self.mapped(drr, 1, mask, mapping), mapping != "exact"
        seen = joint_histogram(xray, drr, bins, mask=mask, parzen=parzen)
        return jsd(self.joint(bins, parzen=parzen), seen)


def degrees_between(a: Float[Array, "... 3"], b: Float[Array, "... 3"]) -> Float[Array, "..."]:
    """The angle between unit vectors. It chooses a view, and so has no gradient."""
    cosine = jax.lax.stop_gradient(dot(a, b))
    return jnp.arccos(jnp.clip(cosine, -1, 1)) * (180 / math.pi)


@jax.jit
def _pooled(counts: Int32[Array, "n n"], other: Int32[Array, "m m"]) -> Int32[Array, "n n"]:
    rows, columns = (match_histogram(other.sum(i), counts.sum(i)) for i in (1, 0))
    return counts.at[rows[:, None], columns].add(other)


def check_mapping(mapping: str) -> None:
    """Refuse a name that is not among `MAPPINGS`."""
    if mapping not in MAPPINGS:
        raise ValueError(f"mapping must be one of {', '.join(MAPPINGS)}, not {mapping!r}")
