"""Whether `result.ok` and the predicted error hold on the hard set: `trust.py [SOURCE ...]`.

The trials are those of `hard_cases.py`. A pose is right if its error is under 2 mm: mRPD with one
view, mTRE with two, and with rough cameras the same through the refined ones. A prediction holds if
the mTRE is under 3 times `target_error`; with a parallel beam, only the error across it counts.
With disagreeing views or a bent spine, a pose may be right and still be told, correctly, that they
disagree. Medians are over the ok results. The wrist and the scouts are real X-rays, and the rest
are simulated. The wrist's reference is this library's own fit to both views, so its two-view rows
show only that the fit repeats. The constants were fitted on the sources that are marked so, and on
the knee with voxelized implants, which is not in this table.
"""

import sys
from typing import Any

import cases
import numpy as np
from common import Row, record
from hard_cases import SOURCES, Trial

import jaxfluoro as jf

# The groups in which no one pose fits everything, and the statuses that say so.
_DISAGREEMENTS = dict.fromkeys(
    ("views disagree", "bent spine"), ("VIEWS_DISAGREE", "PARTS_DISAGREE")
)


def outcome(trial: Trial) -> dict[str, Any]:
    """What `register` says of a trial, and its real errors."""
    result = jf.register(trial.volume, trial.xrays, trial.start, **trial.options)
    camera, cameras = result.cameras[0], trial.true_cameras or list(result.cameras)
    moved = np.asarray(result.pose.apply(trial.points))
    rays = np.asarray(camera.rays(cameras[0].project(trial.places)))
    unit = rays[1] / np.linalg.norm(rays[1], axis=1, keepdims=True)
    across = error = np.linalg.norm(np.cross(moved - rays[0], unit), axis=1).mean()
    mtre = np.linalg.norm(moved - trial.places, axis=1).mean()
    variances = np.trace(result.target_covariance(trial.points), axis1=1, axis2=2)
    if camera.is_parallel:
        mtre, variances = across, np.asarray(result.target_covariance(trial.points))[:, :2, :2]
        variances = np.trace(variances, axis1=1, axis2=2)
    elif len(cameras) > 1 and trial.true_cameras:
        error = cases.triangulated_error(result, cameras, trial.points, trial.places)
    elif len(cameras) > 1:
        error = mtre
    errors = {"error": error, "mRPD": across, "mTRE": mtre, "predicted": np.sqrt(variances).mean()}
    status = result.status_name
    return {"status": status, "is_told": status in _DISAGREEMENTS.get(trial.group, ()), **errors}


def summary(outcomes: list[dict[str, Any]]) -> Row:
    """The counts and medians of some trials."""
    right = [one for one in outcomes if one["error"] < 2]
    ok = [one for one in outcomes if one["status"] == "OK"]
    medians = {
        f"{name} (mm)": float(np.median([one[name] for one in ok])) if ok else ""
        for name in ("mRPD", "mTRE", "predicted")
    }
    return {
        "trials": len(outcomes),
        "right": len(right),
        "right and ok": sum(one["status"] == "OK" for one in right),
        "right, told to disagree": sum(one["is_told"] for one in right),
        "wrong but ok": sum(not one["error"] < 2 for one in ok),
        "prediction holds": sum(bool(one["mTRE"] < 3 * one["predicted"]) for one in ok),
    } | medians


if __name__ == "__main__":
    groups: dict[tuple[bool, str], list[dict[str, Any]]] = {}
    for name in sys.argv[1:] or SOURCES:
        trials, is_fitted = SOURCES[name]
        for trial in trials():
            found = outcome(trial)
            for group in (trial.group, "all"):
                groups.setdefault((is_fitted, group), []).append(found)
    order = sorted(groups, key=lambda key: (key[0], key[1] != "all"))
    rows = [
        {"sources": "fitted" if key[0] else "held out", "group": key[1]} | summary(groups[key])
        for key in order
    ]
    record("trust", rows)
