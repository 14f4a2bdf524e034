"""Public data, downloaded on first use into the user's cache folder and checked by SHA-256.

If `JAXFLUORO_DATA` names a folder, files are read from there and nothing is downloaded.
"""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .geometry.pose import Pose
from .geometry.volume import Volume
from .geometry.xray import Xray
from .io import read_volume, read_xray

_HOST = "https://raw.githubusercontent.com"
_LUMBAR = "wasserth/TotalSegmentator/0e65a448d557382b1e925276212b3bec7f5aff83/tests/reference_files"
_VESSELS = "neurolabusc/niivue-images/87579783591ae33603452ba48f1e20cc80a860f6"
_WRIST = "BrownBiomechanics/Autoscoper/203b7213deece3bb1346b3cb5fbc30b37fc28068/sample_data"
#: Each file's name here, its path at the host, and its SHA-256.
FILES = {
    "lumbar_ct.nii.gz": (
        f"{_LUMBAR}/example_ct.nii.gz",
        "dbd3ae6d614d1d7ef3a46925c30c70038ed52da6b37fdd6afdc7b9b71387e3e1",
    ),
    "vessels.nii.gz": (
        f"{_VESSELS}/CT_AVM.nii.gz",
        "f91976458e16f3c3392dffd9504435d553c6af58bf033e7047579212f2f58f32",
    ),
    "wrist/rad_dcm_cropped.tif": (
        f"{_WRIST}/Models/rad_dcm_cropped.tif",
        "69b106202c735528a37a995c0da3b0b047c4a9a08f05ed02f5ca452d4a0ce2ec",
    ),
    "wrist/xr_calib_wrist_cam01.txt": (
        f"{_WRIST}/Calibration/xr_calib_wrist_cam01.txt",
        "e616c3390d44342f205a6e26ebb403d39a3cdc5c8606408017c7b7211a70b3d3",
    ),
    "wrist/xr_calib_wrist_cam02.txt": (
        f"{_WRIST}/Calibration/xr_calib_wrist_cam02.txt",
        "5dfddff716e7ed4f8aa6e91852b41f577bd605af370ad407342ea1c053841f24",
    ),
    "wrist/xr_rad_uln_cam01_UND.0099.tif": (
        f"{_WRIST}/XMA_UND/xr_data_wrist_cam01/xr_rad_uln_cam01_UND.0099.tif",
        "eada00f5605fa64c1d8a564a968037b72417ed6745ddf20760f262a24cc22be7",
    ),
    "wrist/xr_rad_uln_cam01_UND.0158.tif": (
        f"{_WRIST}/XMA_UND/xr_data_wrist_cam01/xr_rad_uln_cam01_UND.0158.tif",
        "cb2728bf0bfe250badf64aebc8b9593eeb047754a145d111876e135b11a9f257",
    ),
    "wrist/xr_rad_uln_cam02_UND.0099.tif": (
        f"{_WRIST}/XMA_UND/xr_data_wrist_cam02/xr_rad_uln_cam02_UND.0099.tif",
        "aec5d6558590cd7cc626987d7fee81240cde46261e1c086b50971be8848ac85f",
    ),
    "wrist/xr_rad_uln_cam02_UND.0158.tif": (
        f"{_WRIST}/XMA_UND/xr_data_wrist_cam02/xr_rad_uln_cam02_UND.0158.tif",
        "0d6b0f31608be3f196e8d65b9eec7af090b6b47c6ef9258c3ea9c6bbb4880161",
    ),
}
_RADIUS_SPACING = (0.39625, 0.39625, 0.625)
_ROUGH_WORLD_FROM_VOXEL = (
    (-0.39413, 0.04023, 0.01155, 119.777),
    (0.00501, -0.02289, 0.62391, 118.660),
    (0.04058, 0.39354, 0.03510, 69.605),
    (0, 0, 0, 1),
)


class Wrist(NamedTuple):
    """What `wrist` returns.

    Attributes:
        radius: The radius, cut from the CT; not in HU.
        xrays: The two views of the first instant (frame 99), with their cameras.
        later_xrays: The two views of the second instant (frame 158).
        pose: A rough fit of the radius to `xrays`. There is no ground truth.
    """

    radius: Volume
    xrays: tuple[Xray, ...]
    later_xrays: tuple[Xray, ...]
    pose: Pose


def lumbar_ct() -> Volume:
    """A CT of the lumbar spine and pelvis, at 3 mm. The lower spine is near (0, -135, 300).

    It is the example CT of TotalSegmentator (Wasserthal et al.; the repository is Apache-2.0).
    """
    return read_volume(fetch("lumbar_ct.nii.gz"), unit="hu")


def vessels() -> Volume:
    """Cerebral vessels alone, cut from a CT angiogram; not in HU.

    It is `CT_AVM` of niivue-images, from the IBIS PRISM database, which states no license for it.
    """
    return read_volume(fetch("vessels.nii.gz"), unit="attenuation")


def wrist() -> Wrist:
    """Real, calibrated biplane X-rays of a wrist at two instants, and the radius from its CT.

    They are Autoscoper's sample data, from Brown University (Akhbari et al. 2019).
    """
    path = fetch("wrist/rad_dcm_cropped.tif")
    radius = read_volume(path, unit="attenuation", spacing=_RADIUS_SPACING)
    first, later = (
        tuple(
            read_xray(
                fetch(f"wrist/xr_rad_uln_{view}_UND.{frame}.tif"),
                fetch(f"wrist/xr_calib_wrist_{view}.txt"),
            )
            for view in ("cam01", "cam02")
        )
        for frame in ("0099", "0158")
    )
    matrix = np.divide(_ROUGH_WORLD_FROM_VOXEL, (*_RADIUS_SPACING, 1))
    left, _, right = np.linalg.svd(matrix[:3, :3])
    matrix[:3, :3] = left @ right
    return Wrist(radius, first, later, Pose.from_matrix(matrix))


def fetch(name: str) -> Path:
    """The path of one of the files, such as "lumbar_ct.nii.gz", downloaded if need be."""
    if name not in FILES:
        raise ValueError(f"there is no file {name!r}; there are {', '.join(FILES)}")
    if folder := os.environ.get("JAXFLUORO_DATA"):
        path = Path(folder).expanduser() / name
        if not path.is_file():
            raise FileNotFoundError(f"{path} is missing; unset JAXFLUORO_DATA to download it")
        return path
    import pooch

    remote, sha256 = FILES[name]
    cache = pooch.os_cache("jaxfluoro") / "data" / name
    return Path(pooch.retrieve(f"{_HOST}/{remote}", f"sha256:{sha256}", cache.name, cache.parent))
