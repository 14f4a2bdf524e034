"""Points of the volume, paired with where the X-rays show them."""

from typing import final

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from .checks import Numbers, checked, is_traced
from .summary import opaque, single
from .triangulation import checked_pixels

# Points lie on a line if their width is under this share of their length.
_COLLINEAR = 0.02


@final
class Landmarks(eqx.Module):
    """Points of the volume, and the clicks that mark where each X-ray shows them.

    Three points in two views, or four in one, give `register` its start.

    Attributes:
        points: [n, 3] in the volume's frame, in LPS mm.
        pixels: [views, n, (column, row)], with NaN where a view lacks the point. For one view, [n,
            2] will do.
    """

    points: Float[Array, "*batch n 3"]
    pixels: Float[Array, "*batch views n 2"]

    def __init__(self, points: Numbers, pixels: Numbers) -> None:
        self.points = checked("the landmarks' points", points, (None, 3))
        self.pixels = checked_pixels(pixels)
        if self.pixels.shape[1] != len(self.points):
            raise ValueError(
                f"{len(self.points)} points need pixels of shape (views, {len(self.points)}, 2), "
                f"not {self.pixels.shape}; use NaN where a view lacks a point"
            )
        if not is_traced(self.pixels) and np.isnan(np.asarray(self.pixels)).all():
            raise ValueError("the landmarks have no clicks: all their pixels are NaN")

    @property
    def fix_a_pose(self) -> bool:
        """Whether there are enough clicks to determine a starting pose.

        That takes four in one view or five in all, on points that are not on one line. Under jit or
        vmap only the shapes are known, and every point counts as clicked in every view.
        """
        if is_traced(self):
            views, count = self.pixels.shape[-3:-1]
            return count >= (3 if views > 1 else 4)
        if self.points.ndim != 2:
            raise ValueError("this takes one set of landmarks; use jax.vmap for a stack of them")
        points, seen = np.asarray(self.points, float), np.isfinite(np.asarray(self.pixels))[..., 0]
        counts = [len(np.unique(points[view], axis=0)) for view in seen]
        clicked = points[seen.any(0)]
        if len(clicked) < 3 or (max(counts) < 4 and sum(counts) < 5):
            return False
        extents = np.linalg.svd(clicked - clicked.mean(0), compute_uv=False)
        return bool(extents[1] > _COLLINEAR * extents[0])

    def __repr__(self) -> str:
        pixels = single(self.pixels, 3)
        if pixels is None:
            return opaque("Landmarks", self.pixels, 3)
        clicks = " + ".join(str(count) for count in np.isfinite(pixels[..., 0]).sum(1))
        return f"Landmarks({pixels.shape[1]} points, {clicks} clicks)"
