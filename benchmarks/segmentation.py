"""The accuracy of fuzzy segmentation at the paper's sizes: `segmentation.py [drrs] [xrays]`.

`drrs` is Table 1 of Russakoff et al. and their comparison of EMD with L2. `xrays` scores the bone
map on the simulated X-rays in the folder `cases` beside the data.
"""

import sys
from typing import Any

import equinox as eqx
import jax
import numpy as np
from common import data_path, record
from scipy.spatial.transform import Rotation

import jaxfluoro as jf
from jaxfluoro.segmentation import Scores, ViewRange, evaluate, sample_views

ISOCENTERS = {"lumbar": (0, -135, 300), "chest": (0, 178, -540)}
PAPER = {
    ("close", "likelihood"): "42 / 81",
    ("close", "neighbors"): "62 / 91",
    ("far", "likelihood"): "41 / 81",
    ("far", "neighbors"): "53 / 90",
}
STILL = ViewRange.paper()
# The cases before this one were looked at while the method was designed, and the next two while
# its alignment and its test for foreign pixels were.
FIRST_CASE = 4


def setup(name: str, primary: int) -> tuple[jf.Prepared, jf.Camera]:
    """A CT, and a 300 mm detector of the paper's size."""
    camera = jf.Camera.carm(
        sdd=1100,
        sod=750,
        primary=primary,
        isocenter=ISOCENTERS[name],
        shape=(120, 120),
        spacing=2.5,
    )
    return jf.prepare(jf.read_volume(data_path(f"{name}_ct.nii.gz"))), camera


def drrs() -> None:
    """Ten close and ten far views, from keys that neither training nor tuning used."""
    table, metrics = [], []
    for name in ISOCENTERS:
        for view, primary in (("frontal", 0), ("lateral", 90)):
            (ct, camera), key = setup(name, primary), jax.random.key(1)
            learned = jf.learn_signatures(ct, camera, key=key, view_range=STILL)
            where = {"CT": name, "view": view}
            for factor, reach in ((2, "far"), (1, "close")):
                spread, luck = STILL.scaled(factor), jax.random.key(2000 + factor)
                stack = sample_views(camera, ISOCENTERS[name], 10, spread, key=luck)
                cameras = [jf.Camera(matrix, camera.shape) for matrix in stack.matrix]
                tests = [
                    (jf.render(ct, c), jf.render_paths(ct, c, None, learned.bins)) for c in cameras
                ]
                for method in ("likelihood", "neighbors", "context"):
                    paper = {"paper top-1 / top-2 %": PAPER.get((reach, method), "")}
                    row = where | {"range": reach, "method": method} | score(learned, tests, method)
                    table.append(row | paper)
            l2 = jf.learn_signatures(ct, camera, key=key, view_range=STILL, metric="l2", steps=0)
            errors = [table[-1]["best EMD (HU)"], score(l2, tests, "likelihood")["best EMD (HU)"]]
            metrics.append(
                where
                | {"best EMD, by EMD (HU)": errors[0], "by L2 (HU)": errors[1]}
                | {"ratio": errors[0] / errors[1], "paper's ratio": 305 / 377}
                | {"clustroids, by EMD": int(learned.k.sum()), "clustroids, by L2": int(l2.k.sum())}
            )
            print(*table[-6:], metrics[-1], sep="\n", flush=True)
    record("segmentation_table", table)
    record("segmentation_emd_against_l2", metrics)


def score(learned: jf.Signatures, tests: list[Any], method: str) -> dict[str, Any]:
    """The means over the test views."""
    found = [(jf.segment(learned, drr, method), paths) for drr, paths in tests]
    mean = Scores(*np.mean([evaluate(*pair) for pair in found], 0).tolist())
    own = ""
    if method == "context":
        errors = [
            np.mean(jf.emd(z.unsnapped_path, paths, z.bins), where=z.known) for z, paths in found
        ]
        own = float(np.mean(errors))
    return {
        "top-1 %": 100 * mean.top1,
        "top-2 %": 100 * mean.top2,
        "top-1 EMD (HU)": mean.top1_emd,
        "best EMD (HU)": mean.best_emd,
        "unsnapped EMD (HU)": own,
        "calibration error %": 100 * mean.calibration,
        "mean k of a pixel": mean.k,
    }


def xrays() -> None:
    """Correlations with the true bone thickness, with training views that cover the cases."""
    rows = []
    for name in ISOCENTERS:
        ct, cases = setup(name, 0)[0], np.load(data_path("").parent / "cases" / f"{name}.npz")
        truths, target = cases["truth"], np.append(cases["targets"].mean(0), 1)
        middle = np.eye(4)
        middle[:3, :3] = Rotation.from_matrix(truths[:, :3, :3]).mean().as_matrix()
        middle[:3, 3] = (target - middle @ (np.linalg.inv(truths) @ target).mean(0))[:3]
        for view, matrix in enumerate(cases["projections"]):
            camera = jf.Camera.from_matrix(matrix, cases["images"].shape[2:])
            cover = ViewRange(source=0, tilt=0, degrees=11, mm=17)
            learned = jf.learn_signatures(
                ct, camera, jf.Pose.from_matrix(middle), key=jax.random.key(1), view_range=cover
            )
            found = []
            for images, truth in zip(
                cases["images"][FIRST_CASE:], truths[FIRST_CASE:], strict=True
            ):
                paths = jf.render_paths(ct, camera, jf.Pose.from_matrix(truth), learned.bins)
                xray, other = (jf.Xray.from_intensity(images[v], camera) for v in (view, 1 - view))
                found.append(
                    [*correlations(learned, xray, paths), not jf.segment(learned, other).ok]
                )
            mean, worst = np.mean(found, 0).tolist(), np.min(found, 0).tolist()
            rows.append(
                {"CT": name, "view": view + 1, "cases": len(found)}
                | {"bone map": mean[0], "worst case": worst[0], "with instruments": mean[1]}
                | {
                    "from clustroids": mean[2],
                    "plain X-ray": mean[3],
                    "unknown as no bone": mean[4],
                }
                | {"known %": 100 * mean[5]}
                | {"ok %": 100 * mean[6], "other view reported %": 100 * mean[7]}
            )
            print(rows[-1], flush=True)
    record("segmentation_xrays", rows)


def correlations(learned: jf.Signatures, xray: jf.Xray, paths: jax.Array) -> list[float]:
    """Of the bone map where known and everywhere; of two baselines; with its zeros; known; ok."""
    fuzzy = jf.segment(learned, xray)
    everywhere = eqx.tree_at(lambda z: z.known, fuzzy, xray.mask).unsnapped_path
    truth, whole, snapped = (
        learned.bins.tissues(p)[..., 2] for p in (paths, everywhere, fuzzy.path)
    )
    known, field = np.asarray(fuzzy.known), np.asarray(xray.mask)
    pairs = [(fuzzy.bone, known), (whole, field), (snapped, known), (xray.image, known)]
    pairs.append((fuzzy.bone, field))
    found = [np.corrcoef(np.asarray(a)[m], np.asarray(truth)[m])[0, 1] for a, m in pairs]
    return [*found, known.sum() / field.sum(), float(fuzzy.ok)]


if __name__ == "__main__":
    for part in sys.argv[1:] or ["drrs", "xrays"]:
        {"drrs": drrs, "xrays": xrays}[part]()
