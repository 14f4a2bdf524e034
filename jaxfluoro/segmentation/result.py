"""A fuzzy segmentation."""

from typing import Any, cast, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32

from ..geometry.summary import opaque, sides, single
from ..projection.paths import PathBins
from .distance import unembed
from .window import to_image

#: An image that matches the training views less than this, relative to held-out ones, is far out.
LEAST_MATCH = 0.7
#: An image with less than this share of its field known is unlike those that were learned.
LEAST_KNOWN = 0.5


@final
class Segmentation(eqx.Module):
    """What `segment` returns. Every map is zero where a pixel is not `known`.

    Attributes:
        probabilities: Over the clustroids of the pixel's signature; zero in unused slots.
        uncertainty: The expected EMD in HU from the true path to a clustroid drawn by them.
        air: The expected mm up to -500 HU inside the CT, so without the padding.
        soft_tissue: The expected mm from there to 200 HU.
        bone: The expected mm above that. The three are those of `path`, or with the `context`
            method those of `unsnapped_path`.
        field: Whether the pixel is in the X-ray's field and in that of the training views, and
            does not show anatomy past the CT's ends.
        known: Whether it is also like what was learned: not foreign, and no value out of range.
        levels: Each pixel's bin of values, which names its signature.
        match: The image's correlation with the nearest training view, over that of held-out views.
        bins: The bins of the paths.
        table: The clustroids of each level.
        estimate: For `context`, the network's embedded paths at the size of the training views.
        window: The place of the first pixel in those views, and the step between pixels.
        foreign: Whether the pixel of an X-ray shows something that the CT lacks, such as an
            instrument.
    """

    probabilities: Float[Array, "*batch rows columns slots"]
    uncertainty: Float[Array, "*batch rows columns"]
    air: Float[Array, "*batch rows columns"]
    soft_tissue: Float[Array, "*batch rows columns"]
    bone: Float[Array, "*batch rows columns"]
    field: Bool[Array, "*batch rows columns"]
    known: Bool[Array, "*batch rows columns"]
    levels: Int32[Array, "*batch rows columns"]
    match: Float[Array, "*batch"]
    bins: PathBins
    table: Float[Array, "*batch levels slots bins"]
    estimate: Float[Array, "*batch r c inner"] | None
    window: Float[Array, "*batch 2 2"]
    foreign: Bool[Array, "*batch rows columns"] = cast(Any, None)

    def __post_init__(self) -> None:
        if self.foreign is None:
            self.foreign = jnp.zeros_like(self.known)

    @property
    def clustroids(self) -> Float[Array, "rows columns slots bins"]:
        """The clustroids of each pixel's signature in mm, gathered now; zero in unused slots."""
        return self.table[self.levels]

    @property
    def path(self) -> Float[Array, "rows columns bins"]:
        """The expected path in mm: the clustroids, weighted by their probabilities."""
        return _expected(self.probabilities, self.table, self.levels)

    @property
    def unsnapped_path(self) -> Float[Array, "rows columns bins"]:
        """The `context` network's own path in mm, which need not be a clustroid."""
        if self.estimate is None:
            raise ValueError("only the context method has an unsnapped path")
        return _unsnapped(self.estimate, self.window, self.known, self.bins)

    @property
    def ok(self) -> Bool[Array, "*batch"]:
        """Whether the view is like the training views, and most of the field is known."""
        known, field = self.known.sum((-2, -1)), self.field.sum((-2, -1))
        return (self.match >= LEAST_MATCH) & (known > LEAST_KNOWN * field)

    @property
    def message(self) -> str:
        """`ok` in words. Read it outside jit."""
        field = np.asarray(self.field)
        share, foreign = (
            np.asarray(part)[field].sum() / max(1, field.sum())
            for part in (self.known, self.foreign)
        )
        if self.match < LEAST_MATCH:
            return (
                "the image is far outside the training views: it matches them "
                f"{max(0, float(self.match)):.0%} as well as held-out views do. Check the patient, "
                "the viewpoint and that dense is bright, or learn from a wider range of views"
            )
        if not self.ok and foreign:
            return f"only {share:.0%} of the field is known, because {foreign:.0%} is foreign"
        if not self.ok:
            return (
                f"only {share:.0%} of the field has values that were learned. A plain array is "
                "taken for a DRR of the same CT; wrap any other image in Xray"
            )
        found = f"the view is like the training views, and {share:.0%} of the field is known"
        return found + (f"; {foreign:.1%} is foreign" if foreign else "")

    def __repr__(self) -> str:
        if (known := single(self.known, 2)) is None:
            return opaque("Segmentation", self.known, 2)
        return f"Segmentation({sides(known.shape)} pixels, ok={bool(self.ok)}: {self.message})"


@jax.jit
def _expected(
    probabilities: Float[Array, "r c slots"],
    table: Float[Array, "levels slots n"],
    levels: Int32[Array, "r c"],
) -> Float[Array, "r c n"]:
    return jax.lax.map(lambda row: weighted(row[0], table[row[1]]), (probabilities, levels))


def weighted(
    probabilities: Float[Array, "c slots"], values: Float[Array, "c slots n"]
) -> Float[Array, "c n"]:
    """Each pixel's mean of its clusters' values."""
    terms = [probabilities[:, i, None] * values[:, i] for i in range(values.shape[1])]
    return sum(terms[1:], terms[0])


@jax.jit
def _unsnapped(
    estimate: Float[Array, "a b inner"],
    window: Float[Array, "2 2"],
    known: Bool[Array, "r c"],
    bins: PathBins,
) -> Float[Array, "r c bins"]:
    paths = to_image(unembed(estimate, bins), window, known.shape)
    return jnp.where(known[..., None], paths, 0)
