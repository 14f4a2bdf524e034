"""Filling in the report's template. Jinja escapes every value, and no value enters a script."""

import importlib.resources
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ...control import take
from ...geometry.checks import Numbers
from ...geometry.volume import LabelChoice
from ...geometry.xray import Xray
from ...io.files import PathLike, replacing
from ...registration.result import Result, Status
from ..images import STYLES
from ..placed import Volumes, colors_of, prepared
from .charts import WIDTH, ellipse_chart, position_of, run_charts
from .frames import chosen_frames, read_frames
from .pictures import picture_of, without_margins

#: The fraction of each side of an X-ray that a report erases by default.
MARGIN = 0.1


def write_report(
    path: PathLike,
    volumes: Volumes,
    xrays: Xray | Iterable[Any],
    results: Result | Mapping[Any, Result],
    *,
    labels: LabelChoice | None = None,
    plan: Mapping[str, Numbers] | None = None,
    title: str | None = None,
    margin: float = MARGIN,
    frame_numbers: Numbers | range | None = None,
    most_frames: int = 50,
) -> None:
    """Write what `register`, `register_bodies` or `track` found as one self-contained HTML file.

    The report shows each body's status, score and predicted error, and an overlay and error
    ellipses for each view. For a run, it charts every frame, and has a slider over the pictures.

    It holds no DICOM tags, file names or dates. The only texts of yours in it are the title and the
    names of the bodies and of the plan. Text that is burned into an X-ray is erased where it lies
    in the `margin` or outside the mask, but not elsewhere, so look at a report before you share it.

    Args:
        path: The file to write. It is written completely or not at all.
        volumes: The volume or the bodies that were registered.
        xrays: The X-rays that were registered or, for a run, its frames as `track` takes them.
            Only one frame is held at a time. The results' refined cameras are used.
        results: A result, a batch with one for each frame, or a dict of either by name or label.
        labels: For one volume, the values in its label map of the part that was registered.
        plan: For one volume, points [3] or trajectories [(entry, target), 3] in the volume's own
            frame, by name. They are drawn on the overlays with their error ellipses.
        title: The page's heading.
        margin: The fraction of each side of an X-ray to erase, along with its corners. With 0, the
            whole X-ray is shown.
        frame_numbers: What to call the frames of a run, in rising order. By default, 0, 1, 2, ...
        most_frames: The most frames of a run that get pictures, at least 2. Of a longer run, these
            are the frames at which a body is lost, the one with the lowest score, and others
            spread evenly.
    """
    from jinja2 import Environment, StrictUndefined

    check_margin(margin)
    by_key = dict(results) if isinstance(results, Mapping) else {None: results}
    if not by_key or not all(isinstance(result, Result) for result in by_key.values()):
        raise TypeError("a report needs a Result, or a dict of them; for a pose, use plot.overlay")
    shape, *others = {result.status.shape for result in by_key.values()}
    if others or len(shape) > 1 or shape == (0,):
        raise ValueError("each body needs one result, or all need a run of the same frames")
    if plan and isinstance(results, Mapping):
        raise ValueError("a plan lies in one volume, so it cannot go with several bodies")
    if most_frames < 2:
        raise ValueError(f"most_frames must be at least 2, not {most_frames}")
    is_run, count = bool(shape), shape[0] if shape else 1
    numbers = np.arange(count) if frame_numbers is None else np.asarray(frame_numbers).astype(int)
    if numbers.shape != (count,) or (np.diff(numbers) <= 0).any():
        raise ValueError(f"frame_numbers must be {count} rising numbers, one for each frame")

    on_host, colors = jax.device_get(by_key), colors_of(by_key)
    statuses = np.array([result.status for result in on_host.values()]).reshape(-1, count)
    scores = np.array([result.score for result in on_host.values()]).reshape(-1, count)
    chosen = chosen_frames(statuses == Status.OK, scores, most_frames)
    styles = STYLES[:1] if is_run else STYLES

    def sections() -> Iterator[dict[str, Any]]:
        ready = prepared(volumes, results, labels)
        instants = read_frames(xrays if is_run else [xrays], chosen, count)  # pyright: ignore
        for views, index in zip(instants, chosen, strict=True):
            # NumPy picks the frame, because JAX would compile a program for each field.
            now = {
                key: jax.device_put(take(result, index) if is_run else result)
                for key, result in on_host.items()
            }
            yield {
                "number": numbers[index],
                "position": position_of(numbers[index], numbers),
                "rows": {key: _row(result) for key, result in now.items()},
                "views": list(_views(ready, views, now, styles, colors, margin, plan or {})),
            }

    source = importlib.resources.files(__package__).joinpath("page.html").read_text("utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    page = environment.from_string(source).stream(
        title=title or ("Tracking report" if is_run else "Registration report"),
        names={key: _name_of(key) for key in by_key},
        colors=colors,
        styles=styles,
        margin=margin,
        total=statuses.size,
        good=int((statuses == Status.OK).sum()),
        run=is_run and run_charts(by_key, numbers) | {"numbers": numbers, "pictured": len(chosen)},
        width=WIDTH,
        sections=sections(),
    )
    # The page is written as it is made, so only one frame's pictures are in memory.
    with replacing(path) as scratch:
        page.dump(str(scratch), "utf-8", "replace")


def check_margin(margin: float) -> None:
    """Refuse a margin that is negative or leaves nothing of an X-ray."""
    if not 0 <= margin < 0.5:
        raise ValueError(f"the report's margin must be at least 0 and below 0.5, not {margin}")


def _name_of(key: Any) -> str:
    return key if isinstance(key, str) else "volume" if key is None else f"label {key}"


def _row(result: Result) -> dict[str, Any]:
    return {
        "ok": bool(result.ok),
        "status": Status(int(result.status)).name,
        "message": result.message,
        "score": float(result.score),
        # The covariance says how well a right pose is known, and nothing about a wrong one.
        "error": result.ok and result.error_in_words().removeprefix("predicted error "),
    }


def _views(
    volumes: Volumes,
    xrays: Any,
    results: Mapping[Any, Result],
    styles: Iterable[str],
    colors: Mapping[Any, str],
    margin: float,
    plan: Mapping[str, Numbers],
) -> Iterator[dict[str, Any]]:
    """The pictures and the error ellipses of each view of one instant."""
    xrays = [xrays] if isinstance(xrays, Xray) else list(xrays)
    # The bodies of one instant share their cameras. An old saved result has none.
    refined = next(iter(results.values())).cameras or [xray.require_camera() for xray in xrays]
    if len(refined) != len(xrays):
        raise ValueError(f"the result has {len(refined)} views, but there are {len(xrays)} X-rays")
    for index, (xray, camera) in enumerate(zip(xrays, refined, strict=True)):
        shown, poses = without_margins(xray.with_camera(camera), margin), results.get(None, results)
        yield {
            "pictures": {
                style: picture_of(volumes, shown, poses, style, colors, (plan, index))
                for style in styles
            },
            "ellipses": ellipse_chart(results, camera),
        }
