"""Checks and times on a GPU, from the lumbar phantom alone, within 8 minutes.

The checks come first. Each gives the largest difference from the CPU's result, and between two
runs, as fractions of the largest value.

*Cold* is a first call, with no compilation cache. *Warm* is the median wall time of later calls,
until the result is ready, for each image of a batch. The peak is the most GPU memory that JAX has
held for that input so far. nanodrr uses its Triton kernel in float32, with a sample for each voxel
of the longest side, and the same attenuation and cameras. Its columns are its time over our warm
time, so above 1 jaxfluoro is faster: once for its `render`, and once for a replayed CUDA graph of
that call, which leaves out all its Python. Registrations use five simulated X-rays, and the errors
are the worst of those.

Each group of rows runs in a process of its own, and a row that fails or overruns ends only its
group. Give regular expressions to run only the groups whose names match. `--tiny` shrinks every
input and keeps no results, to try the script on a CPU.
"""

import faulthandler
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from accelerator_rows import groups
from common import RESULTS, Row, record

#: The seconds for one row, and for the whole run.
ROW_LIMIT, LIMIT = 120, 470


def run_group(name: str, is_tiny: bool, deadline: float) -> None:
    """Print each row of a group as JSON. A row that overruns ends this process."""
    rows = groups(is_tiny)[name]()
    while True:
        allowed = max(1, min(ROW_LIMIT, deadline - time.time()))
        faulthandler.dump_traceback_later(allowed, exit=True)
        if (row := next(rows, None)) is None:
            return
        print(json.dumps(row), flush=True)


def rows_of(name: str, is_tiny: bool, deadline: float) -> Iterator[Row]:
    """A group's rows as a new process ends them, and then one for its failure, if any."""
    if time.time() > deadline:
        yield {"feature": name, "failed": "no time was left"}
        return
    command = [sys.executable, __file__, "--group", json.dumps([name, is_tiny, deadline])]
    variables = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
        yield from (json.loads(line) for line in process.stdout or () if line.startswith("{"))
    if process.returncode:
        yield {"feature": name, "failed": f"exit status {process.returncode}"}


def main(patterns: list[str], is_tiny: bool, folder: Path) -> bool:
    """Run and record the groups whose names match, and say whether all went well."""
    deadline, tables = time.time() + LIMIT, {"accelerator": [], "accelerator_checks": []}
    for name in groups(is_tiny):
        if any(re.search(pattern, name) for pattern in patterns):
            table = "accelerator" + "_checks" * (name == "checks")
            for row in rows_of(name, is_tiny, deadline):
                tables[table].append(row)
                record(table, tables[table], [row], folder)
    return not any("failed" in row for rows in tables.values() for row in rows)


if __name__ == "__main__":
    # This process, its children and nanodrr share the GPU.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    match sys.argv[1:]:
        case ["--group", arguments]:
            run_group(*json.loads(arguments))
        case ["--tiny", *patterns]:
            with tempfile.TemporaryDirectory() as scratch:
                sys.exit(not main(patterns or [""], True, Path(scratch)))
        case patterns:
            sys.exit(not main(patterns or [""], False, RESULTS))
