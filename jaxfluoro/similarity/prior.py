"""The learned joint histogram of Liao et al. (2006)."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int32, Shaped

from ..geometry.summary import opaque, single
from .divergences import jsd
from .histograms import LEVELS, joint_histogram, memberships, unit_range
from .mapping import map_image, match_histogram

#: The smooth counterpart of Eq. 8, with Parzen histograms; Eq. 8, with discrete ones; no mapping.
MAPPINGS = ("smooth", "exact", "none")


@final
class Prior(eqx.Module):
    """What `learn_prior` returns: how the gray levels of registered X-rays and DRRs go together.

    Attributes:
        counts: The pixels at each of 256 levels of the X-ray (rows) and of the DRR (columns).
    """

    counts: Int32[Array, "*batch levels levels"]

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
        return f"Prior({counts.sum():,} pixels at {len(counts)} levels)"

    @jax.jit
    def merge(self, other: "Prior") -> "Prior":
        """Both priors' pixels, with the other's levels mapped to this one's by Eq. 8."""
        rows, columns = (match_histogram(other.counts.sum(i), self.counts.sum(i)) for i in (1, 0))
        return Prior(self.counts.at[rows[:, None], columns].add(other.counts))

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
        pair = self.mapped(xray, 0, mask, mapping), self.mapped(drr, 1, mask, mapping)
        parzen = mapping != "exact"
        return jsd(
            self.joint(bins, parzen=parzen), joint_histogram(*pair, bins, mask=mask, parzen=parzen)
        )


def check_mapping(mapping: str) -> None:
    """Refuse a name that is not among `MAPPINGS`."""
    if mapping not in MAPPINGS:
        raise ValueError(f"mapping must be one of {', '.join(MAPPINGS)}, not {mapping!r}")
