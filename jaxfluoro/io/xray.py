"""X-rays from files."""

from collections.abc import Sequence
from typing import Any, Literal

from ..geometry.camera import Camera
from ..geometry.checks import Numbers
from ..geometry.xray import Xray
from .dicom_camera import World, origin_of
from .files import PathLike, existing, naming
from .frames import frames_in, is_written
from .given import Given
from .run import Run


def read_xray(
    path: PathLike,
    camera: Camera | PathLike | None = None,
    *,
    frame: int | None = None,
    mask_frame: int | Literal["header"] | None = "header",
    encoding: str | None = None,
    sdd: float | int | None = None,
    sod: float | int | None = None,
    spacing: Numbers | None = None,
    primary: float | int | None = None,
    secondary: float | int | None = None,
    isocenter: Numbers | None = None,
    orientation: str | None = None,
    position: str | None = None,
    gantry: float | int | None = None,
) -> Xray:
    """Read an X-ray from DICOM, PNG, JPEG or TIFF, as line integrals with a mask and a camera.

    If the geometry is incomplete, the X-ray's `camera` is None, and the first function that needs
    it raises an error that names what is missing. The arguments from `sdd` on supply or override
    single tags. One that cannot apply to the file is a `ValueError`. A camera from DICOM tags has
    limits that suit the modality: see `Camera.within`.

    Args:
        path: The file.
        camera: A camera, or a file that `read_camera` takes, in place of the header's.
        frame: The frame of a run, from 0. By default the first, or, in a run that is subtracted,
            the one with most contrast.
        mask_frame: For digital subtraction angiography (DSA), the frame to subtract. By default, as
            the header says; None subtracts nothing.
        encoding: What the pixel values mean: "intensity" (air bright; the default for PNG, JPEG and
            TIFF), "inverted" (the negative of that), "log" (its logarithm) or "absorption" (dense
            bright, as in a DRR or a radiograph). For DICOM, the default follows the header.
        sdd: The distance from the source to the detector, in mm.
        sod: The distance from the source to the isocenter, in mm.
        spacing: The mm on the detector between (rows, columns), or one number for both.
        primary: The C-arm's primary angle in degrees, as in `Camera.carm`. If a run states how far
            it has turned at each frame, this is the angle that it turns from. For a radiotherapy
            (RT) image it sets the gantry's angle, as if the couch were not turned.
        secondary: Its secondary angle in degrees. For an RT image it sets the gantry's pitch.
        isocenter: Where the isocenter is in the cameras' world. By default, the origin.
        orientation: The patient's directions along the image's right and down, such as "L F".
        position: How the patient lies, such as "HFS", for an RT image or Enhanced XA.
        gantry: An RT image's gantry angle in degrees (IEC 61217), in place of `primary`.
    """
    given = Given(sdd, sod, spacing, primary, secondary, isocenter, orientation, position, gantry)
    with naming(existing(path)):
        if existing(path).is_dir():
            raise ValueError("this is a folder; an X-ray is one file. For a run, use open_run")
        run = Run(existing(path), camera, mask_frame, encoding, given)
        return run.choose([run.usual_frame() if frame is None else frame])[0]


def open_run(
    path: PathLike,
    camera: Camera | PathLike | None = None,
    *,
    frames: Sequence[int] | None = None,
    mask_frame: int | Literal["header"] | None = "header",
    encoding: str | None = None,
    **geometry: Any,
) -> Run:
    """Open a run, the frames of a multi-frame file or a folder, without reading their pixels.

    The result is a `Sequence[Xray]` that decodes a frame each time that it is indexed, so a long
    run need not fit in memory. The files must stay in place. `frames` chooses some of the frames;
    by default it has all.

    A folder holds one series of numbered pictures, which are taken in the order of their numbers.
    The run's `numbers` lists them; `frames` and `mask_frame` count from 0 in that order. The other
    arguments are those of `read_xray`.
    """
    with naming(existing(path)):
        return Run(existing(path), camera, mask_frame, encoding, Given(**geometry)).choose(frames)


def read_run(
    path: PathLike,
    camera: Camera | PathLike | None = None,
    *,
    frames: Sequence[int] | None = None,
    mask_frame: int | Literal["header"] | None = "header",
    encoding: str | None = None,
    **geometry: Any,
) -> list[Xray]:
    """Read all frames of a file or a folder, or the chosen `frames`, each with its own camera.

    The arguments are those of `open_run`.
    """
    options = {"frames": frames, "mask_frame": mask_frame, "encoding": encoding}
    return list(open_run(path, camera, **options, **geometry))


def world_of(path: PathLike, **geometry: Any) -> World:
    """Where the world of a file's camera has its origin, given these arguments of `read_xray`.

    It is usually the "isocenter". In DX and MG it is on the "table" behind the patient. It is the
    origin of the "volume" in a DRR that this package wrote, and in an RT image whose isocenter is
    placed.
    """
    path, given = existing(path), Given(**geometry)
    if not given.names and is_written(path):
        return "volume"
    return origin_of(frames_in(path)[0], given)
