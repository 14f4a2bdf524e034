"""Make a data folder for all the benchmarks from what can be downloaded: `stand_ins.py FOLDER`.

The lumbar CT, resampled to the chest CT's grid, stands in for it. The cases are simulated by this
library's own projector, so they are easier than the stored ones.
"""

import shutil
import sys
from pathlib import Path

import cases
import numpy as np
import pydicom.data
from common import STAND_IN, resized
from segmentation import ISOCENTERS

import jaxfluoro as jf

#: The primary angles of each set's two views, in degrees.
ANGLES = {"lumbar": (90, 0), "chest": (0, 60), "vessels": (0, 90)}


def simulate(
    volume: jf.Volume, center: np.ndarray, angles: tuple[int, int]
) -> dict[str, np.ndarray]:
    """The arrays of one set of cases, in the layout of the stored ones."""
    ready, random = jf.prepare(volume), np.random.default_rng(0)
    detector = {"sdd": 1100, "sod": 750, "shape": (256, 256), "spacing": 300 / 256}
    cameras = [jf.Camera.carm(primary=angle, isocenter=center, **detector) for angle in angles]
    truths = [cases.off(jf.Pose.identity(), center, (8, 12), random) for _ in range(cases.COUNT)]
    arrays = {
        "images": [[cases.pixels(ready, c, truth, random) for c in cameras] for truth in truths],
        "projections": [camera.matrix for camera in cameras],
        "truth": [truth.matrix for truth in truths],
        "targets": center + cases.CUBE,
    }
    for name, limits in cases.RANGES.items():
        arrays[name] = [cases.off(truth, center, limits, random).matrix for truth in truths]
    return {name: np.asarray(array) for name, array in arrays.items()}


def main(folder: Path) -> None:
    """Fill `folder/data` and `folder/cases`."""
    data, slices = folder / "data", folder / "data/dicom/ct_prone"
    for part in (folder / "cases", data / "wrist", slices):
        part.mkdir(parents=True)
    for name in jf.datasets.FILES:
        if not name.startswith("knee/"):
            shutil.copy(jf.datasets.fetch(name), data / name)
    shutil.copy(pydicom.data.get_testdata_file("CT_small.dcm"), slices / "1-01.dcm")
    (data / STAND_IN).touch()

    lumbar, vessels = jf.datasets.lumbar_ct(), jf.datasets.vessels()
    chest = resized(lumbar, (256, 256, 253))
    shift = jf.Pose.from_euler((0, 0, 0), np.subtract(ISOCENTERS["chest"], ISOCENTERS["lumbar"]))
    chest = jf.Volume(chest.values, np.asarray(shift.matrix) @ np.asarray(chest.world_from_voxel))
    jf.io.write_volume(data / "chest_ct.nii.gz", chest)
    # The vessels' values are scaled to those of contrast in blood.
    vessels = jf.Volume(
        0.1 * vessels.values / vessels.values.max(), vessels.world_from_voxel, "attenuation"
    )
    for name, volume in {"lumbar": lumbar, "chest": chest, "vessels": vessels}.items():
        center = np.asarray(ISOCENTERS.get(name, volume.center), float)
        np.savez(folder / "cases" / f"{name}.npz", **simulate(volume, center, ANGLES[name]))
    print(f"export JAXFLUORO_DATA={data.resolve()}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]))
