"""The result of a fuzzy segmentation."""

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

#: An image whose `match` is less than this is too far from the training views.
MIN_MATCH = 0.7
#: An image is unlike the training views if less than this fraction of its field is known.
MIN_KNOWN = 0.5


@final
class Segmentation(eqx.Module):
    """The result of `segment`. Every map is zero where a pixel is not `known`.

    A pixel's gray level selects a signature: a few typical paths, called clustroids, in a fixed
    number of slots.

    Attributes:
        probabilities: The probability of each clustroid of the pixel's signature; zero in unused
            slots.
        uncertainty: The expected earth mover's distance in HU from the true path to a clustroid
            that is drawn with these probabilities.
        air: The expected mm of the ray at up to -500 HU. It counts air inside the CT, not padding.
        soft_tissue: The expected mm from -500 to 200 HU.
        bone: The expected mm above 200 HU. The three thicknesses come from `path`, or with the
            `context` method from `unsnapped_path`.
        field: Whether the pixel is in the X-ray's field and in that of the training views, and does
            not show anatomy beyond the ends of the CT.
        known: Whether the pixel is in `field`, is not foreign, and has a value near those learned.
        levels: The gray level of each pixel, which is the index of its signature.
        match: The image's correlation with the most similar training view, divided by the usual
            correlation of held-out views.
        bins: The HU bins of the paths.
        table: The clustroids of each gray level.
        estimate: With the `context` method, the network's embedded paths on the grid of the
            training views. With other methods it is None.
        window: The (row, column) of the image's first pixel on that grid, and the step between its
            pixels.
        foreign: Whether the pixel of an X-ray shows something that is not in the CT, such as an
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
        """The clustroids of each pixel in mm, gathered on each access; zero in unused slots."""
        return self.table[self.levels]

    @property
    def path(self) -> Float[Array, "rows columns bins"]:
        """The expected path in mm: the clustroids, weighted by their probabilities."""
        return _expected(self.probabilities, self.table, self.levels)

    @property
    def unsnapped_path(self) -> Float[Array, "rows columns bins"]:
        """The path in mm that the `context` network predicts, not snapped to any clustroid."""
        if self.estimate is None:
            raise ValueError("unsnapped_path exists only for segment(..., method='context')")
        return _unsnapped(self.estimate, self.window, self.known, self.bins)

    @property
    def ok(self) -> Bool[Array, "*batch"]:
        """Whether the view is like the training views, and most of the field is known."""
        known, field = self.known.sum((-2, -1)), self.field.sum((-2, -1))
        return (self.match >= MIN_MATCH) & (known > MIN_KNOWN * field)

    @property
    def message(self) -> str:
        """A sentence that explains `ok`. It cannot be read under jit."""
        field = np.asarray(self.field)
        share, foreign = (
            np.asarray(part)[field].sum() / max(1, field.sum())
            for part in (self.known, self.foreign)
        )
        if self.match < MIN_MATCH:
            return (
                "the image is far outside the training views: it matches them "
                f"{max(0, float(self.match)):.0%} as well as held-out views do. Check the patient, "
                "the viewpoint, and that dense tissue is bright, or learn from a wider view_range"
            )
        if not self.ok and foreign:
            return f"only {share:.0%} of the field is known, because {foreign:.0%} is foreign"
        if not self.ok:
            return (
                f"only {share:.0%} of the field has values that were learned. A bare array is "
                "treated as a DRR of the same CT; wrap any other image in Xray"
            )
        found = f"the view is like the training views, and {share:.0%} of the field is known"
        return found + (f"; {foreign:.1%} is foreign" if foreign >= 0.001 else "")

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
    """The probability-weighted mean, for each pixel, of its clusters' values."""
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
