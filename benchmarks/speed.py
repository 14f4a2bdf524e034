"""The time and memory of each feature through each interface, beside the peers that can do it.

Each row runs in a new process with no compilation cache. *Cold* is its first call, and *warm* the
median of later ones, for each image of a batch or a run. A command is timed as a whole process:
first with an empty cache, and then again. Memory is the process's peak, with its inputs. The import
is what `import jaxfluoro` adds to JAX and equinox.

A peer's column is its time over our warm time, so above 1 jaxfluoro is faster. Its *cold* column is
the time of its first call, or first batch, over ours, which compiles. Peers get the same
attenuation and camera, right after our row; their setup is not timed, and the run stops if their
image differs from ours. RTK renders a batch in one call; the others are timed on one image of it.
On a CPU, nanodrr and DiffDRR are left out above 2^27 samples, all of which they hold in memory, and
at the angles between the named views. plastimatch is set up only for the C-arm's cameras. On a GPU,
only nanodrr and DiffDRR are run.

Unless their input says otherwise, registrations use the first view of five simulated X-rays of the
chest, enlarged for 1536x1536, and the errors are the worst of those. xvr, which is built for a GPU,
refines the first two from the same starts with no network. Give regular expressions to run only the
rows whose names match.
"""

import functools
import json
import math
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import cases
import jax
import numpy as np
from common import (
    Row,
    child,
    command,
    data_path,
    peak_gb,
    repeated,
    rtk_frame,
    update,
    warm_seconds,
)
from speed_drrs import ANGLES, VOLUMES, Drr, volume_file
from tasks import CASES, TASKS, Chest, Command, Registration

import jaxfluoro as jf

_MOST_SAMPLES = 2**27
_IMPORT = ("import jaxfluoro", "", "Python")
_NAMES = [*(task.name for task in TASKS), _IMPORT]
_COLUMNS = ("feature", "input", "interface")


def measure(task: Any, folder: Path) -> Row:
    """One row's own figures, in this process."""
    job = task.job(folder)
    each_case = isinstance(task, Registration) and job.count == 1
    (cold, *warm), results = repeated(job.call, CASES if each_case else 1)
    row = {"cold (s)": cold, "warm (ms)": 1e3 * float(np.median(warm)) / job.count}
    return row | {"peak GB": peak_gb()} | (job.errors(results) if job.errors else {})


def command_row(task: Command, folder: Path) -> Row:
    """A command's first run, and its second."""
    with tempfile.TemporaryDirectory() as cache:
        (cold, first), (warm, second) = (command(task.line, folder, cache) for _ in range(2))
    return {"cold (s)": cold, "warm (ms)": 1e3 * warm, "peak GB": max(first, second)}


def import_row() -> Row:
    """The median of five processes."""
    code = "import equinox, time; t = time.time(); import jaxfluoro; print(time.time() - t)"
    return {"warm (ms)": 1e3 * float(np.median([child("-c", code) for _ in range(5)]))}


def drr_peers(task: Drr, folder: Path) -> dict[str, tuple[float, float]]:
    """The seconds that each peer takes for its first image, and for a later one."""
    import peers

    ct, camera = task.scene(folder)
    mu, ours = jf.attenuation(ct), np.asarray(jf.render(ct, camera))
    on_cpu, makers, found = peers.DEVICE == "cpu", {}, {}
    if on_cpu and not task.labels and task.by != "pose":
        makers["RTK"] = peers.rtk
    is_small = math.prod(camera.shape) * max(ct.shape) <= _MOST_SAMPLES
    if not on_cpu or (is_small and task.view not in ANGLES):
        makers |= {"nanodrr": peers.nanodrr, "DiffDRR": peers.diffdrr}
    for name, make in makers.items():
        times, (image,) = repeated(make(mu, camera, task.by))
        found[name] = (times[0], float(np.median(times[1:]))), image
    if on_cpu and not task.labels and not task.by and task.volume in VOLUMES:
        took, image = peers.plastimatch(mu, camera, folder)
        found["plastimatch"] = (took, took), image
    for name, (_, image) in found.items() if not task.by else ():
        peers.check_image(
            name, image if isinstance(image, np.ndarray) else image[0].cpu().numpy(), ours
        )
    return {name: took for name, (took, _) in found.items()}


def rtk_stack(task: Drr, folder: Path) -> float:
    """The seconds that RTK takes for each image of a batch, in one call."""
    import peers

    ct, camera = task.scene(folder)
    poses = list(map(jf.Pose, task.poses(ct).matrix))
    return warm_seconds(peers.rtk(jf.attenuation(ct), camera, poses=poses), 1) / task.count


def xvr_row(folder: Path, cold: float, warm: float) -> Row:
    """xvr on the first two cases. The second has a round field, so its corners are cropped."""
    import peers

    times, found = [], []
    images = np.load(data_path("../cases/chest.npz"))["images"]
    for case, views, crop in zip(cases.stored("chest"), images, (0, 76), strict=False):
        view = views[0], case.xrays[0].require_camera(), case.starts["near"]
        run = peers.xvr(volume_file(folder, "chest"), *view, crop)
        start = time.perf_counter()
        found.append((run(), case.truth, case.targets))
        times.append(time.perf_counter() - start)
    errors, took = cases.worst_errors(found, view[1]), float(np.mean(times))
    ratios = {"xvr": took / warm, "xvr, cold": took / cold}
    return ratios | {f"xvr's {name}": error for name, error in errors.items()}


def main(patterns: list[str], folder: Path) -> None:
    """Run and record the rows whose names match."""
    Chest(folder).write_files()
    on_cpu = jax.default_backend() == "cpu"
    peer_times = functools.cache(functools.partial(drr_peers, folder=folder))
    for number, (name, task) in enumerate(zip(_NAMES, [*TASKS, None], strict=True)):
        if not any(re.search(pattern, " | ".join(name)) for pattern in patterns):
            continue
        if (volume := getattr(task, "volume", "")) in VOLUMES:
            volume_file(folder, volume)
        if (
            re.search("paths|layers|emd|segment", name[0])
            and not (folder / "signatures.npz").exists()
        ):
            child(__file__, "--signatures", folder)
        if isinstance(task, Command):
            row = command_row(task, folder)
        else:
            row = child(__file__, "--row", folder, number) if task else import_row()
        warm = row["warm (ms)"] / 1e3
        row |= {"RTK frames": warm / rtk_frame()} if on_cpu else {}
        if isinstance(task, Drr):
            times = dict(peer_times(task._replace(source="raw", interface="function", count=1)))
            if "RTK" in times and task.count > 1:
                times["RTK"] = (rtk_stack(task, folder),) * 2
            for peer, (first, later) in times.items():
                whole = first + later * (task.count - 1)
                row |= {peer: later / warm, f"{peer}, cold": whole / row["cold (s)"]}
        elif task == Registration("near"):
            row |= xvr_row(folder, row["cold (s)"], warm)
        row = dict(zip(_COLUMNS, name, strict=True)) | row
        update("speed" + "_gpu" * (not on_cpu), row, place)


def place(row: Row) -> int:
    """Where a row stands in the table."""
    return _NAMES.index(tuple(row[column] for column in _COLUMNS))


if __name__ == "__main__":
    # Our process and the peers' must share a GPU.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    match sys.argv[1:]:
        case ["--row", folder, number]:
            print(json.dumps(measure(TASKS[int(number)], Path(folder))))
        case ["--signatures", folder]:
            print(int(Chest(Path(folder)).signatures.k.sum()))
        case patterns:
            with tempfile.TemporaryDirectory() as folder:
                main(patterns or [""], Path(folder))
