"""Fuzzy segmentation as it is used: `segmentation_real.py [scouts] [sweep]`.

`scouts` scores the bone map on two real scouts, with default settings. `sweep` scores one set of
signatures for a range of C-arm angles, on simulated X-rays. A pixel that is not known counts as
having no bone.
"""

import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from common import Row, data_path, record
from segmentation import ISOCENTERS, setup

import jaxfluoro as jf
from jaxfluoro.segmentation import ViewRange

# The anatomy is where the DRR has more than this share of its peak.
ANATOMY = 0.1
# The (primary, secondary) angles of the sweep's X-rays, out to the corners of its range.
ANGLES = [(0, 0), (-45, -15), (45, 15), (-45, 15), (45, -15), (-30, 5), (12, -9), (27, 0)]


def scouts() -> None:
    """Learned at the scanner's own pose, and at one 8 degrees and 12 mm off on each axis."""
    camera = jf.Camera.parallel(
        direction=(0, 0, 1),
        detector=(143.55, 114.75, 0),
        column_step=(0.9, 0, 0),
        row_step=(0, 0.9, 0),
        shape=(256, 320),
    )
    cases = data_path("").parent / "cases"
    data = {name: np.load(cases / f"scout_{name}.npz") for name in ("head", "phantom")}
    rows = []
    for name, other in (("head", "phantom"), ("phantom", "head")):
        volume = jf.Volume(data[name]["hu"], np.diag([0.9, 0.9, 1.4, 1]), unit="hu")
        ct, off = (
            jf.prepare(volume),
            jf.Pose.from_euler((8, -8, 8), (12, -12, 12), center=volume.center),
        )
        for words, pose in (("true", None), ("8 degrees, 12 mm off", off)):
            learned = jf.learn_signatures(ct, camera, pose, key=jax.random.key(0))
            wrong = jf.segment(learned, jf.Xray(data[other]["image"], camera))
            rows.append(
                {"scout": name, "pose of learning": words}
                | score(learned, ct, jf.Xray(data[name]["image"], camera), None)
                | {"other scout reported": not wrong.ok, "file (MB)": megabytes(learned)}
            )
            print(rows[-1], flush=True)
    record("segmentation_scouts", rows)


def sweep() -> None:
    """45 degrees either way and 15 towards the head or feet, of a patient who also lies off."""
    rows, random = [], np.random.default_rng(0)
    for name, isocenter in sorted(ISOCENTERS.items()):
        ct, camera = setup(name, 0)
        view_range = ViewRange(primary=45, secondary=15, isocenter=isocenter)
        learned = jf.learn_signatures(ct, camera, key=jax.random.key(0), view_range=view_range)
        detector = {"sdd": 1100, "sod": 750, "shape": (256, 256), "spacing": 300 / 256}
        found = []
        for number, (primary, secondary) in enumerate([*ANGLES, *ANGLES, (90, 0)]):
            view = jf.Camera.carm(
                primary=primary, secondary=secondary, isocenter=isocenter, **detector
            )
            turn, shift = random.uniform(-1, 1, (2, 3)) * [[10], [15]]
            pose = jf.Pose.from_euler(turn, shift, center=isocenter)
            pixels = jf.Detector()(jf.render(ct, view, pose), key=jax.random.key(number))
            found.append(score(learned, ct, jf.Xray.from_intensity(pixels, view), pose))
        *inside, outside = found
        ok, known, bone = np.array(
            [[row[key] for row in inside] for key in ("ok", "known %", "bone map")]
        )
        rows.append(
            {"CT": name, "views": len(inside), "ok %": 100 * ok.mean(), "known %": known.mean()}
            | {"bone map": bone.mean(), "worst view": bone.min()}
            | {"lateral view reported": not outside["ok"], "file (MB)": megabytes(learned)}
        )
        record("segmentation_sweep", rows, rows[-1:])


def score(learned: jf.Signatures, ct: jf.Prepared, xray: jf.Xray, pose: jf.Pose | None) -> Row:
    """Over all the anatomy that the CT holds."""
    fuzzy, camera = jf.segment(learned, xray), xray.require_camera()
    drr = np.asarray(jf.render(ct, camera, pose))
    truth = learned.bins.tissues(jf.render_paths(ct, camera, pose, learned.bins))[..., 2]
    images = truth, fuzzy.bone, xray.image, fuzzy.known, fuzzy.foreign
    truth, bone, plain, known, foreign = (
        np.asarray(each)[drr > ANATOMY * drr.max()] for each in images
    )
    return {
        "ok": bool(fuzzy.ok),
        "known %": 100 * float(known.mean()),
        "foreign %": 100 * float(foreign.mean()),
        "bone map": float(np.corrcoef(bone, truth)[0, 1]),
        "plain X-ray": float(np.corrcoef(plain, truth)[0, 1]),
        "bone error (mm)": float(np.abs(bone - truth).mean()),
    }


def megabytes(learned: jf.Signatures) -> float:
    """The size of the saved file."""
    with tempfile.TemporaryDirectory() as folder:
        jf.save(path := Path(folder) / "signatures.npz", learned)
        return path.stat().st_size / 1e6


if __name__ == "__main__":
    for part in sys.argv[1:] or ["scouts", "sweep"]:
        {"scouts": scouts, "sweep": sweep}[part]()
