"""Writing the motion of joints as a table."""

import csv
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from ..geometry.checks import Numbers
from ..motion.kinematics import JointMotion
from ..motion.runs import checked_times
from .csv_cells import to_cell
from .files import PathLike, replacing


def write_kinematics(
    path: PathLike,
    joints: JointMotion | Mapping[tuple[Any, Any], JointMotion],
    *,
    times: Numbers | None = None,
) -> None:
    """Write a CSV file with one row for each joint and frame.

    Args:
        path: The file.
        joints: From `joint_motion`: one, or several as in `{("femur", "tibia"): knee}`.
        times: The time of each frame. Without them, the column `time` is empty.
    """
    named = {(None, None): joints} if isinstance(joints, JointMotion) else joints
    if not named or not all(
        isinstance(names, tuple) and len(names) == 2 and isinstance(motion, JointMotion)
        for names, motion in named.items()
    ):
        raise ValueError("give a joint_motion, or one or more as {(parent, child): motion}")
    rows = [row for names, motion in named.items() for row in _rows(names, motion, times)]
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([list(rows[0]), *(map(to_cell, row.values()) for row in rows)])


def _rows(
    names: tuple[Any, Any], motion: JointMotion, times: Numbers | None
) -> Iterator[dict[str, Any]]:
    count, helical = motion.ok.size, motion.helical
    # Angles are named by their axis, so that joints with different orders share the columns.
    by_axis = [motion.order.lower().index(axis) for axis in "xyz"]
    angles, angle_errors = np.array([motion.angles, motion.angle_errors])[..., by_axis]
    quantities = {
        "angle_{}_deg": (angles, angle_errors),
        "shift_{}_mm": (motion.shifts, motion.shift_errors),
        "helical_angle_deg": (helical.angle, helical.angle_error),
        "helical_slide_mm": (helical.slide, helical.slide_error),
        "helical_direction_{}": (helical.direction, helical.direction_error),
        "helical_point_{}_mm": (helical.point, helical.point_error),
    }
    flags = {"ok": motion.ok, "helical_ok": helical.ok, "near_gimbal_lock": motion.near_gimbal_lock}
    columns: dict[str, list[Any]] = {
        "parent": [names[0]] * count,
        "child": [names[1]] * count,
        "frame": list(range(count)),
        "time": [None] * count if times is None else _in_full(checked_times(times, count)),
        "order": [motion.order] * count,
        **{name: np.ravel(flag).tolist() for name, flag in flags.items()},
    }
    for name, pair in quantities.items():
        is_ok = np.ravel(helical.ok if name.startswith("helical") else motion.ok)
        for axis, both in zip("xyz", np.reshape(pair, (2, count, -1)).T, strict=False):
            cells = np.where(is_ok & ~np.isnan(both.T), both.T.astype(object), np.array(None))
            columns[name.format(axis)], columns[name.format(axis) + "_se"] = cells.tolist()
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _in_full(times: Any) -> list[Decimal]:
    """As decimals, which are written with all their digits: clock times need more than nine."""
    return [Decimal(f"{time:.16g}") for time in times]
