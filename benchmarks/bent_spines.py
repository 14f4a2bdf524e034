"""`register_bodies` on simulated bent spines, from one start for the whole CT.

A vertebra's error is the mean distance of its 64 points from the truth, and under 2 mm it is right.
*Rough* cameras are off by up to 2 degrees, 10 mm and 1%, and the points are then triangulated with
the refined ones. *Screws* are six, with a retractor, and no mask is given. Times are warm, and
include cutting the bodies out of the CT. The last columns count the cases in which the DRR of
`warp`'s volume has a lower `LocalNCC` loss than that of `register`'s rigid fit, at 192 pixels:
given the results, which hold the tissue's pose, and given only the bones' poses.
"""

from functools import partial
from typing import Any

import cases
import jax.numpy as jnp
import numpy as np
from common import Row, record, rtk_frame, timed
from instruments import with_instruments

import jaxfluoro as jf
from jaxfluoro.registration.views import View

ROWS = [(name, kind) for kind in ("exact", "rough") for name in ("lumbar", "thoracic")]
ROWS += [("lumbar", "screws")]


def row(name: str, kind: str) -> Row:
    """The scores of one set."""
    (ct, data), frame = cases.bent(name), rtk_frame()
    cameras = [jf.Camera.from_matrix(matrix, (384, 384)) for matrix in data["projections"]]
    errors, predicted, ok, times, wins = [], [], [], [], []
    for number, (images, truths) in enumerate(zip(data["images"], data["truth"], strict=True)):
        if kind == "screws":
            images, _ = with_instruments(
                images, data["projections"], truths, data["points"], number
            )
        truths = list(map(jf.Pose.from_matrix, truths))
        places = [truth.apply(own) for truth, own in zip(truths, data["points"], strict=True)]
        shown, random = cameras, np.random.default_rng(number)
        if kind == "rough":
            shown = [_rough(camera, np.mean(places, (0, 1)), random) for camera in cameras]
        xrays = [jf.Xray.from_intensity(*view) for view in zip(images, shown, strict=True)]
        start = jf.Pose.from_matrix(data["start"][number])
        call = partial(jf.register_bodies, ct, xrays, start, labels=data["labels"])
        if number == 0:
            call()
        took, results = timed(call)
        results = [results[label] for label in data["labels"]]
        times.append(took / frame)
        for result, points, place in zip(results, data["points"], places, strict=True):
            predicted.append(result.target_error(points).mean())
            ok.append(bool(result.ok))
            if kind == "rough":
                errors.append(cases.triangulated_error(result, cameras, points, place))
            else:
                errors.append(np.linalg.norm(result.pose.apply(points) - place, axis=1).mean())
        if kind == "exact":
            rigid = _loss(ct, xrays, jf.register(ct, xrays, start).pose)
            both = results, [result.pose for result in results]
            warped = (jf.warp(ct, dict(zip(data["labels"], one, strict=True))) for one in both)
            wins.append([_loss(volume, xrays) < rigid for volume in warped])
    right, ok = np.array(errors) < 2, np.array(ok)
    holds = np.array(errors) < 3 * np.array(predicted)
    wins = np.sum(wins, axis=0).tolist() if wins else ["", ""]
    return {
        "set": f"{name}, {kind}",
        "vertebrae": len(errors),
        "right": int(right.sum()),
        "right and ok": int((right & ok).sum()),
        "ok but wrong": int((ok & ~right).sum()),
        "ok, and within 3 times the predicted": int((ok & holds).sum()),
        "median (mm)": float(np.median(errors)),
        "median RTK frames": float(np.median(times)),
        "warp wins, of 10": wins[0],
        "from poses alone": wins[1],
    }


def _rough(camera: jf.Camera, center: np.ndarray, random: np.random.Generator) -> jf.Camera:
    zoom, middle = 1 + random.uniform(-0.01, 0.01), (np.array(camera.shape) - 1) / 2
    camera = camera.window(middle * (1 - 1 / zoom), np.full(2, 1 / zoom), camera.shape)
    moved = np.asarray(cases.off(jf.Pose.identity(), center, (2, 10), random).matrix)
    return jf.Camera.from_matrix(np.asarray(camera.matrix) @ moved, camera.shape).within(
        2, 10, 0.01
    )


def _loss(volume: jf.Volume, xrays: list[jf.Xray], pose: Any = None) -> float:
    total, objective, ones = 0.0, jf.LocalNCC(), jnp.ones(2)
    for xray in xrays:
        whole = View(
            xray.image, xray.mask * 1.0, xray.require_camera(), 0 * ones, ones, jnp.int32(0)
        )
        view = whole.window(ones / 2, 2 * ones, (192, 192))
        total += float(
            objective.loss(jf.render(volume, view.camera, pose), objective.prepare(view))
        )
    return total


if __name__ == "__main__":
    rows = []
    for one in ROWS:
        rows.append(row(*one))
        record("bent_spines", rows, rows[-1:])
