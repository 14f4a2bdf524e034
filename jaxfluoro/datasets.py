"""Public data, downloaded on first use into the user's cache folder and checked by SHA-256.

If `JAXFLUORO_DATA` names a folder, files are read from there and nothing is downloaded.
"""

import os
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .geometry.pose import Pose
from .geometry.volume import Volume
from .geometry.xray import Xray
from .io import open_run, read_jts, read_volume, read_xray
from .io.run import Run

_HOST = "https://raw.githubusercontent.com"
_NAMES_AT_HOST = {
    "lumbar_ct.nii.gz": "example_ct.nii.gz",
    "lumbar_labels.nii.gz": "example_seg_fast_force_split.nii.gz",
    "vessels.nii.gz": "CT_AVM.nii.gz",
}
_TABLE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
#: Each file's name here, its path at the host, and its SHA-256.
FILES = {
    name: (f"{folder}/{_NAMES_AT_HOST.get(name, Path(name).name)}", sha256)
    for folder, files in _TABLE.items()
    for name, sha256 in files.items()
}
_WRIST_SPACING = (0.39625, 0.39625, 0.625)
_ROUGH_WORLD_FROM_VOXEL = (
    (-0.39413, 0.04023, 0.01155, 119.777),
    (0.00501, -0.02289, 0.62391, 118.660),
    (0.04058, 0.39354, 0.03510, 69.605),
    (0, 0, 0, 1),
)


class Wrist(NamedTuple):
    """What `wrist` returns.

    Attributes:
        radius: The radius bone, cut from the CT. Its values are not in HU.
        xrays: The two views of the first instant (frame 99), with their cameras.
        later_xrays: The two views of the second instant (frame 158).
        pose: A rough fit of the radius to `xrays`. There is no ground truth.
    """

    radius: Volume
    xrays: tuple[Xray, ...]
    later_xrays: tuple[Xray, ...]
    pose: Pose


class WristBones(NamedTuple):
    """What `wrist_bones` returns. The keys are "radius", "ulna" and "metacarpals".

    Attributes:
        volumes: The bones, each cut from the CT into a coordinate frame of its own. Their values
            are not in HU. The second and third metacarpals are one body.
        poses: A rough fit of each to `wrist().xrays`. There is no ground truth.
    """

    volumes: dict[str, Volume]
    poses: dict[str, Pose]


class Knee(NamedTuple):
    """What `knee` returns.

    Attributes:
        meshes: The STL files of the implant's components, "femur" and "tibia".
        runs: For each of the two cameras, 44 frames, which are decoded when they are indexed.
    """

    meshes: dict[str, Path]
    runs: tuple[Run, ...]


class KneeSingle(NamedTuple):
    """What `knee_single` returns.

    Attributes:
        meshes: The STL files of the implant's components, "femur" and "tibia".
        xrays: Three frames of one view, with their camera.
        poses: The study's own fits of each component, stacked for the three frames. They are fits
            to one view, so their depth is uncertain.
    """

    meshes: dict[str, Path]
    xrays: tuple[Xray, ...]
    poses: dict[str, Pose]


def lumbar_ct(*, labels: bool = False) -> Volume:
    """A CT of the lumbar spine and pelvis, with 3 mm voxels.

    It is the example CT of TotalSegmentator (Wasserthal et al.; the repository is Apache-2.0). The
    lower spine is near (0, -135, 300) in the CT's frame.

    Args:
        labels: Whether to attach its label map, which TotalSegmentator's model made. In it, the
            sacrum has the value 25, S1 26, L5 to L1 27 to 31, the femurs 75 and 76, and the hips 77
            and 78.
    """
    label_map = fetch("lumbar_labels.nii.gz") if labels else None
    return read_volume(fetch("lumbar_ct.nii.gz"), unit="hu", labels=label_map)


def vessels() -> Volume:
    """Cerebral vessels alone, cut from a CT angiogram; not in HU.

    It is `CT_AVM` of niivue-images, from the IBIS PRISM database, which states no license for it.
    """
    return read_volume(fetch("vessels.nii.gz"), unit="attenuation")


def wrist() -> Wrist:
    """Real, calibrated biplane X-rays of a wrist at two instants, and the radius from its CT.

    They are Autoscoper's sample data, from Brown University (Akhbari et al. 2019).
    """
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
    return Wrist(_wrist_bone("rad"), first, later, _radius_pose())


def wrist_bones() -> WristBones:
    """The radius, ulna and metacarpals of `wrist`, with rough poses at its first instant."""
    files = {"radius": "rad", "ulna": "uln", "metacarpals": "mc2_mc3"}
    poses = {
        "radius": _radius_pose(),
        "ulna": Pose.from_euler((111, 67, -154), (129, 129, 126)),
        "metacarpals": Pose.from_euler((114, -9, -174), (135, 24, 86)),
    }
    return WristBones({name: _wrist_bone(file) for name, file in files.items()}, poses)


def knee() -> Knee:
    """Real, calibrated biplane fluoroscopy of a knee replacement as it bends, with its meshes.

    It is every sixth frame number, up to 258, of `Subject0`, an example study of JointTrack Machine
    Learning (the repository is BSD-3-Clause). The download is about 100 MB.
    """
    runs = []
    for view in (1, 2):
        frames = [fetch(name) for name in FILES if name.startswith(f"knee/Cam{view}/")]
        runs.append(open_run(frames[0].parent, fetch(f"knee/Camcal{view}.txt")))
    return Knee({name: fetch(f"knee/{name}0.stl") for name in ("femur", "tibia")}, tuple(runs))


def knee_single() -> KneeSingle:
    """Three real frames of another knee replacement from one view, with its meshes and poses.

    It is `Kneel_1`, an example study of JointTrack Machine Learning (the repository is
    BSD-3-Clause).
    """
    files = {Path(name).name: fetch(name) for name in FILES if name.startswith("knee/single/")}
    frames = (path for path in files.values() if path.suffix == ".tif")
    return KneeSingle(
        {"femur": files["KR_right_7_fem.stl"], "tibia": files["KR_right_6_tib.stl"]},
        tuple(read_xray(path, files["calibration.txt"]) for path in frames),
        {"femur": read_jts(files["fem.jts"]), "tibia": read_jts(files["tib.jts"])},
    )


def fetch(name: str) -> Path:
    """The path of one of the files, such as "lumbar_ct.nii.gz", downloaded if need be."""
    if name not in FILES:
        raise ValueError(f"there is no file {name!r}; jf.datasets.FILES lists them")
    if folder := os.environ.get("JAXFLUORO_DATA"):
        path = Path(folder).expanduser() / name
        if not path.is_file():
            raise FileNotFoundError(f"{path} is missing; unset JAXFLUORO_DATA to download it")
        return path
    import pooch

    remote, sha256 = FILES[name]
    cache = pooch.os_cache("jaxfluoro") / "data" / name
    return Path(pooch.retrieve(f"{_HOST}/{remote}", f"sha256:{sha256}", cache.name, cache.parent))


def _wrist_bone(name: str) -> Volume:
    path = fetch(f"wrist/{name}_dcm_cropped.tif")
    return read_volume(path, unit="attenuation", spacing=_WRIST_SPACING)


def _radius_pose() -> Pose:
    matrix = np.divide(_ROUGH_WORLD_FROM_VOXEL, (*_WRIST_SPACING, 1))
    left, _, right = np.linalg.svd(matrix[:3, :3])
    matrix[:3, :3] = left @ right
    return Pose.from_matrix(matrix)
