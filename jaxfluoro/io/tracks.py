"""A pose for each frame of a run: Autoscoper's `.tra` and JointTrack's `.jts`.

A frame that was not tracked has a matrix of NaN, and keeps its row in the file.
"""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..geometry.pose import Pose
from .cells import numeric_cells, read_text, split_lines, to_numbers
from .files import PathLike, naming, replacing

_JTS_KEYWORDS = ("JT_EULER_312", "JTA_EULER_KINEMATICS", "JTA_EULER_POSE")
_JTS_COLUMNS = ("x_tran", "y_tran", "z_tran", "z_rot", "x_rot", "y_rot")
_UNTRACKED = "NOT_OPTIMIZED"


def read_tra(path: PathLike, *, cm: bool = False, radians: bool = False) -> list[Pose]:
    """Read Autoscoper's tracking file: for each volume, a stack of poses, one for each frame.

    The poses take the volumes of `read_trial` into the world of the trial's cameras. A frame that
    was not tracked has a matrix of NaN. Matrices by rows, matrices by columns and "xyzypr" are told
    apart by their numbers. The file does not state its units, so if it was not saved in mm and
    degrees, say so.

    Args:
        path: The file.
        cm: Whether the shifts were saved in cm. They are converted to mm.
        radians: Whether the angles of "xyzypr" were saved in radians.
    """
    text = read_text(path)
    with naming(path):
        table = _table(text)
        frames, width = table.shape
        matrices = _as_matrices(table) if width % 16 == 0 else None
        if matrices is None and width % 6 == 0:
            matrices = _from_angles(table.reshape(-1, 6), "ZYX", not radians)
        if matrices is None:
            raise ValueError(
                f"a row has {width} numbers, but each volume takes six (x, y, z, yaw, pitch, roll) "
                "or a matrix of 16 whose last row or column is 0 0 0 1"
            )
        matrices[..., :3, 3] *= 10 if cm else 1
        tracks = matrices.reshape(frames, -1, 4, 4).swapaxes(0, 1)
        return [Pose(jnp.asarray(_checked(track), np.float32)) for track in tracks]


def write_tra(path: PathLike, poses: Pose | Sequence[Pose] | Mapping[str, Pose]) -> None:
    """Write Autoscoper's tracking file: matrices by rows, with commas, in mm.

    Args:
        path: The file.
        poses: A `Pose` with an axis of frames, or one for each volume, in the trial's order.
            Autoscoper takes row n for the nth picture, so give NaN for any frame that is left out.
    """
    volumes = [poses] if isinstance(poses, Pose) else poses
    volumes = volumes.values() if isinstance(volumes, Mapping) else volumes
    with naming(path):
        tracks = [_checked(pose.matrix).reshape(-1, 16) for pose in volumes]
        if len({len(track) for track in tracks}) != 1:
            counts = [len(track) for track in tracks]
            raise ValueError(f"give one or more volumes with equally many frames, not {counts}")
    # Autoscoper knows an untracked frame only by this spelling.
    _write(path, (_joined(row).replace("nan", "NaN") for row in np.hstack(tracks)))


def read_jts(path: PathLike) -> Pose:
    """Read JointTrack's `.jts`, `.jtak` or `.jtap`, as a `Pose` with an axis of frames.

    The poses move the mesh into the world of JointTrack's calibration: see `read_camera`.
    """
    text = read_text(path)
    with naming(path):
        if not text.lstrip(' \t\n"').upper().startswith(_JTS_KEYWORDS):
            raise ValueError(f"JointTrack's poses open with {' or '.join(_JTS_KEYWORDS)}")
        columns = tuple(re.findall(r"[xyz]_(?:tran|rot)", text.lower()))
        if columns not in ((), _JTS_COLUMNS):
            raise ValueError(f"the columns must be {', '.join(_JTS_COLUMNS)}, in this order")
        table = _table(re.sub(rf"(?m)^.*{_UNTRACKED}.*$", "nan " * 6, text))
        if table.shape[1] != 6:
            raise ValueError(f"a row has {table.shape[1]} numbers, but a pose takes six")
        return Pose(jnp.asarray(_from_angles(table, "ZXY", True), np.float32))


def write_jts(path: PathLike, poses: Pose) -> None:
    """Write JointTrack's `.jts`, from a `Pose` with an axis of frames. Some may be NaN."""
    from scipy.spatial.transform import Rotation

    with naming(path):
        matrices = _checked(poses.matrix)
    lines = [_JTS_KEYWORDS[0], ",".join(_JTS_COLUMNS)]
    for matrix in matrices:
        if np.isnan(matrix).any():
            lines.append(",".join([_UNTRACKED] * 6))
        else:
            turn = Rotation.from_matrix(matrix[:3, :3])
            degrees = turn.as_euler("ZXY", degrees=True, suppress_warnings=True)
            lines.append(_joined([*matrix[:3, 3], *degrees]))
    _write(path, lines)


def _table(text: str) -> Float[np.ndarray, "frames columns"]:
    """The rows below any titles. None is skipped, since that would shift all later frames."""
    lines = (line for line in split_lines(text) if not line.is_comment)
    lines = list(itertools.dropwhile(lambda line: not numeric_cells(line), lines))
    cells = {line.number: numeric_cells(line) or line.cells for line in lines}
    known = to_numbers({n: ["0" if _is_nan(c) else c for c in row] for n, row in cells.items()})
    first = lines[0].number
    for number, row in known.items():
        if len(row) != len(known[first]):
            raise ValueError(
                f"line {number} has {len(row)} numbers, but line {first} has {len(known[first])}"
            )
    is_nan = [[_is_nan(cell) for cell in row] for row in cells.values()]
    return np.where(is_nan, np.nan, list(known.values()))


def _is_nan(cell: str) -> bool:
    return cell.lower().lstrip("+-") == "nan"


def _as_matrices(table: Float[np.ndarray, "frames columns"]) -> Float[np.ndarray, "n 4 4"] | None:
    """The numbers as affine matrices, by rows or else by columns, or None if they are neither."""
    by_rows = table.reshape(-1, 4, 4)
    rows, columns = (
        np.isclose(last, (0, 0, 0, 1), atol=1e-5).all(1).sum()
        for last in (by_rows[:, 3], by_rows[:, :, 3])
    )
    if not (rows or columns or np.isnan(table).all()):
        return None
    return (by_rows if rows >= columns else by_rows.mT).copy()


def _from_angles(
    rows: Float[np.ndarray, "n 6"], order: str, is_degrees: bool
) -> Float[np.ndarray, "n 4 4"]:
    """The matrices of a shift and three angles about moving axes."""
    from scipy.spatial.transform import Rotation

    matrices = np.tile(np.eye(4), (len(rows), 1, 1))
    turns = Rotation.from_euler(order, np.nan_to_num(rows[:, 3:]), degrees=is_degrees)
    matrices[:, :3, :3], matrices[:, :3, 3] = turns.as_matrix(), rows[:, :3]
    return np.where(np.isnan(rows).any(1)[:, None, None], np.nan, matrices)


def _checked(matrices: object) -> Float[np.ndarray, "frames 4 4"]:
    """Rigid matrices with an axis of frames. One that is not finite becomes NaN throughout."""
    stack = np.array(matrices, float, ndmin=3)
    if stack.shape[1:] != (4, 4) or not len(stack):
        raise ValueError(f"a track's matrices have the shape (frames, 4, 4), not {stack.shape}")
    is_tracked = np.isfinite(stack).all((1, 2), keepdims=True)
    Pose.from_matrix(np.where(is_tracked, stack, np.eye(4)))
    return np.where(is_tracked, stack, np.nan)


def _joined(numbers: Iterable[float]) -> str:
    return ",".join(f"{number:.9g}" for number in numbers)


def _write(path: PathLike, lines: Iterable[str]) -> None:
    with replacing(path) as scratch:
        scratch.write_text("".join(f"{line}\n" for line in lines), encoding="ascii")
