"""What the benchmarks share: data, a clock, the RTK frame, and where figures are written."""

import functools
import json
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxfluoro as jf

Row = dict[str, Any]
RESULTS = Path(__file__).parent / "results"
#: A file of this name marks a data folder that `stand_ins.py` made.
STAND_IN = "stand-in"
# A call is repeated for about this many seconds.
_PATIENCE = 1.5


def data_path(name: str) -> Path:
    """A file in the folder that `JAXFLUORO_DATA` names."""
    if "JAXFLUORO_DATA" not in os.environ:
        raise SystemExit("set JAXFLUORO_DATA to the folder of real data; see benchmarks/README.md")
    return Path(os.environ["JAXFLUORO_DATA"]) / name


def resized(ct: jf.Volume, shape: tuple[int, int, int]) -> jf.Volume:
    """A CT on another grid over the same extent, in whole HU."""
    scale = np.divide(ct.shape, shape)
    old_from_new = np.diag([*scale, 1])
    old_from_new[:3, 3] = (scale - 1) / 2
    values = jax.image.resize(ct.values, shape, "linear").round()
    return jf.Volume(values, np.asarray(ct.world_from_voxel) @ old_from_new)


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    """The wall time of one call, until its results are ready, and those."""
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result


def seconds(function: Callable[[], Any]) -> float:
    """The wall time of one call."""
    return timed(function)[0]


def warm_seconds(function: Callable[[], Any], repeats: int = 7) -> float:
    """The median time of a call, after one that is not counted."""
    seconds(function)
    return float(np.median([seconds(function) for _ in range(repeats)]))


def repeated(call: Callable[[], Any], least: int = 1) -> tuple[list[float], list[Any]]:
    """The times of a first call and of its repeats, and the first few results."""
    times, results = [], []
    while len(times) <= least or (sum(times[1:]) < _PATIENCE and len(times) < 50):
        took, result = timed(call)
        times.append(took)
        results += [result] * (len(times) <= least)
        del result
    return times, results


def peak_gb() -> float:
    """The most memory that this process has held, or its GPU. It is read from Linux."""
    if stats := jax.devices()[0].memory_stats():
        return stats["peak_bytes_in_use"] / 1e9
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def child(*arguments: Any, cache: str = "", folder: Path | None = None) -> Any:
    """What a new Python process prints on its last line, as JSON."""
    changes = {"JAX_COMPILATION_CACHE_DIR": None, "XDG_CACHE_HOME": cache or None}
    variables = {name: value for name, value in (os.environ | changes).items() if value}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def command(line: str, folder: Path, cache: str) -> tuple[float, float]:
    """The seconds and peak GB of `jaxfluoro` as a whole process, with this cache folder."""
    code = f"""import sys; sys.path.append({str(Path(__file__).resolve().parent)!r})
from jaxfluoro.cli import main
from common import peak_gb
sys.exit(main() or print(peak_gb()))"""
    start = time.perf_counter()
    peak = child("-c", code, *line.split(), cache=cache, folder=folder)
    return time.perf_counter() - start, peak


def rtk_frame() -> float:
    """The seconds of one 256x256 Joseph projection of the chest CT by RTK, now."""
    return warm_seconds(_rtk_projection())


@functools.cache
def _rtk_projection() -> Callable[[], Any]:
    from peers import rtk

    ct = jf.attenuation(jf.read_volume(data_path("chest_ct.nii.gz")))
    camera = jf.Camera.carm(
        sdd=1100, sod=750, isocenter=ct.center, shape=(256, 256), spacing=300 / 256
    )
    return rtk(ct, camera)


def hardware() -> str:
    """The device and software that the figures come from."""
    device = jax.devices()[0]
    name = device.device_kind
    if device.platform == "cpu":
        name = f"{os.cpu_count()} {platform.machine()} CPU cores"
        if (info := Path("/proc/cpuinfo")).exists():
            found = dict(re.findall(r"(model name|cpu family)\s*: (.*)", info.read_text()))
            name += f" ({', family '.join(found[key] for key in sorted(found, reverse=True))})"
    is_stand_in = "JAXFLUORO_DATA" in os.environ and data_path(STAND_IN).exists()
    return f"{name}, JAX {jax.__version__}" + is_stand_in * ", with stand-in data"


def record(
    name: str, rows: list[Row], shown: list[Row] | None = None, folder: Path = RESULTS
) -> None:
    """Print a table, or some of its rows, and write it to `results/<name>.json` for the book."""
    for row in map(_rounded, shown or rows):
        print("  ".join(f"{key}: {cell}" for key, cell in row.items()), flush=True)
    folder.mkdir(exist_ok=True)
    table = {"hardware": hardware(), "rows": list(map(_rounded, rows))}
    (folder / f"{name}.json").write_text(json.dumps(table, indent=1) + "\n")


def update(name: str, row: Row, place: Callable[[Row], Any]) -> None:
    """Record one more row of a table that is sorted by `place`, over any row in the same place."""
    path = RESULTS / f"{name}.json"
    earlier = json.loads(path.read_text()) if path.exists() else {"hardware": None}
    # A table names one machine, so rows from another are dropped.
    earlier = earlier["rows"] if earlier["hardware"] == hardware() else []
    table = {place(each): each for each in [*earlier, row]}
    record(name, [table[key] for key in sorted(table)], [row])


def _rounded(row: Row) -> Row:
    return {key: float(f"{v:.3g}") if isinstance(v, float) else v for key, v in row.items()}
