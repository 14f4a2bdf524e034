"""Knee implants in real fluoroscopy.

The biplane femur's reference is another group's image-based tracking, good to about 0.5 mm, so it
is no ground truth. An error is the mean distance of the surface from there. The tibia has no
reference. *Holds* counts the ok results whose error is under three times the predicted one plus
those 0.5 mm. With one view, every fourth frame is tried. The frames of the other patient come with
JointTrack's fits to one view, whose depth is weak, so their error is the mRPD of the result or of
its best alternative. They shaped the search's constants. Times are warm, and leave out reading.
"""

from functools import partial
from typing import Any

import jax
import numpy as np
from common import Row, data_path, record, rtk_frame, timed

import jaxfluoro as jf


def rows() -> list[Row]:
    """The table."""
    paths, runs = jf.datasets.knee()
    meshes = {name: jf.read_mesh(path) for name, path in paths.items()}
    femur, frames = jf.prepare(meshes["femur"]), list(zip(*runs, strict=True))
    matrices = jf.io.read_table(data_path("knee/femur_reference.csv")).reshape(-1, 4, 4)
    references, surface = list(map(jf.Pose.from_matrix, matrices)), _surface(meshes["femur"])

    def row(task: str, results: Any, truths: Any, seconds: Any, is_ok: Any = True) -> Row:
        pairs = list(zip(results, truths, strict=True))
        errors = np.array([jf.mtre(r.pose, truth, truth.apply(surface)) for r, truth in pairs])
        predicted = np.array([result.target_error(surface).mean() for result in results])
        ok = np.array([bool(result.ok) for result in results]) & is_ok
        return _row(task, ok, errors, seconds) | {
            "predicted (mm)": float(np.median(predicted)),
            "holds": int((ok & (errors < 3 * predicted + 0.5)).sum()),
        }

    table = []
    for task, views, step in (("biplane", (0, 1), 1), ("camera 1", (0,), 4), ("camera 2", (1,), 4)):
        calls = [partial(jf.register, femur, [frame[v] for v in views]) for frame in frames[::step]]
        times, results = zip(*map(timed, calls), strict=True)
        table.append(row(f"femur, {task}, no start", results, references[::step], times[1:]))

    bodies = jf.prepare_bodies(meshes)
    starts = {name: result.pose for name, result in jf.register_bodies(bodies, frames[0]).items()}
    jf.track(bodies, frames[:2], starts)
    took, run = timed(partial(jf.track, bodies, frames, starts))
    both = run["femur"], references, [took / len(frames)], np.asarray(run["tibia"].ok)
    return [*table, row("femur and tibia, tracked", *both), *_other_patient()]


def _other_patient() -> list[Row]:
    (paths, xrays, fits), table = jf.datasets.knee_single(), []
    for name, path in paths.items():
        mesh = jf.read_mesh(path)
        ready, surface, errors = jf.prepare(mesh), _surface(mesh), []
        times, results = zip(*(timed(partial(jf.register, ready, x)) for x in xrays), strict=True)
        for xray, result, fit in zip(xrays, results, map(jf.Pose, fits[name].matrix), strict=True):
            mrpd = partial(jf.mrpd, truth=fit, targets=fit.apply(surface), camera=xray.camera)
            errors.append(jax.vmap(mrpd)(result.alternatives)[:2].min())
        ok = np.array([bool(result.ok) for result in results])
        row = _row(f"other patient's {name}, no start", ok, np.array(errors), times)
        table.append(row | {"predicted (mm)": "", "holds": ""})
    return table


def _row(task: str, ok: np.ndarray, errors: np.ndarray, seconds: Any) -> Row:
    return {
        "task": task,
        "frames": len(ok),
        "ok": int(ok.sum()),
        "within 2 mm": int((errors < 2).sum()),
        "median (mm)": float(np.median(errors)),
        "worst (mm)": float(errors.max()),
        "median RTK frames": float(np.median(seconds)) / rtk_frame(),
    }


def _surface(mesh: jf.Volume) -> np.ndarray:
    """Some points of a mesh's surface."""
    indices = np.argwhere(np.abs(np.asarray(mesh.distances)) < 0.2)[::200]
    return (np.c_[indices, np.ones(len(indices))] @ np.asarray(mesh.world_from_voxel).T)[:, :3]


if __name__ == "__main__":
    record("knee", rows())
