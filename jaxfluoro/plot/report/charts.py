"""The numbers behind a report's charts, which its template draws as SVG."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from ...geometry.camera import Camera
from ...registration.result import Result
from ..spread import error_ellipse

#: A chart of a run is this many units wide and 100 high. Frames that share a unit are merged.
WIDTH = 1000


class Chart(NamedTuple):
    """An SVG path for each body, in which 100 units stand for the value `scale`."""

    paths: dict[Any, str]
    scale: float


def ellipse_chart(results: Mapping[Any, Result], camera: Camera) -> Chart:
    """The error ellipses of the bodies that are ok, across and along a camera's beam."""
    outlines = {
        key: error_ellipse(result, camera)
        for key, result in results.items()
        if result.ok and np.isfinite(np.asarray(result.covariance)).all()
    }
    scale = _rounded_up(max((np.abs(outline).max() for outline in outlines.values()), default=1))
    paths = {key: _path(*(100 / scale * line[:, ::3])) for key, line in outlines.items()}
    return Chart(paths, scale)


def run_charts(runs: Mapping[Any, Result], numbers: Integer[np.ndarray, " n"]) -> dict[str, Any]:
    """Each body's score and predicted error over a run, and where any body is not ok."""
    columns = position_of(numbers, numbers).round()
    starts = np.flatnonzero(np.diff(columns, prepend=-1))

    def chart(values: Mapping[Any, np.ndarray], worst: np.ufunc, scale: float) -> Chart:
        heights = {key: worst.reduceat(own, starts) / scale for key, own in values.items()}
        paths = {
            key: _path(columns[starts], 100 - 100 * h.clip(0, 1)) for key, h in heights.items()
        }
        return Chart(paths, scale)

    scores = {key: np.asarray(run.score) for key, run in runs.items()}
    errors = {key: np.where(run.ok, _rms_errors(run), np.nan) for key, run in runs.items()}
    largest = np.nan_to_num(list(errors.values()), posinf=0).max()
    is_ok = np.all([run.ok for run in runs.values()], axis=0)
    return {
        "scores": chart(scores, np.fmin, 1),
        "errors": chart(errors, np.fmax, _rounded_up(largest)),
        "failures": np.unique(columns[~is_ok]).astype(int).tolist(),
    }


def position_of(number: Any, numbers: Integer[np.ndarray, " n"]) -> Any:
    """Where a frame lies along a chart of the run."""
    return WIDTH * (number - numbers[0]) / max(numbers[-1] - numbers[0], 1)


@eqx.filter_jit
def _rms_errors(run: Result) -> Float[Array, " frames"]:
    def error(result: Result) -> Float[Array, ""]:
        points = result.pose.inverse().apply(result.default_targets())
        return jnp.sqrt(jnp.mean(result.target_error(points) ** 2))

    return jax.vmap(error)(run)


def _rounded_up(value: Any) -> float:
    """The next of ..., 0.5, 1, 2, 5, 10, ..., but at least 0.01."""
    steps = (step * 10.0**power for power in itertools.count(-2) for step in (1, 2, 5))
    return next(step for step in steps if not step < value)


def _path(x: Float[np.ndarray, " n"], y: Float[np.ndarray, " n"]) -> str:
    """A line through the points, with gaps at NaN. A point between two gaps is a dot."""
    parts = []
    for is_drawn, points in itertools.groupby(zip(x, y, strict=True), lambda p: np.isfinite(p[1])):
        if is_drawn:
            parts.append("M" + " ".join(f"{a:.1f},{b:.1f}" for a, b in points) + "h0")
    return "".join(parts)
