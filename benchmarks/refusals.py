"""Whether `result.ok` is false when it should be: `refusals.py [SET ...]`.

The first five cases of each set are spoiled in each way, and registered on one view with the
default search from their `far` start. The last rows keep the X-ray, and start ten cases too far
off. An error of 2 mm or more is wrong; a start that is too far may still give the right pose.
"""

import collections
import sys
from typing import Any

import cases
import jax.numpy as jnp
import numpy as np
from common import update

import jaxfluoro as jf

SPOILED = ["inverted", "flipped", "noise", "other anatomy", "out of view"]
TOO_FAR = {"wide start, default search": jf.Search(), "wide start, no search": None}


def spoiled(name: str, way: str, number: int) -> tuple[jf.Xray, jf.Pose]:
    """A case's first view and its start, with one thing wrong."""
    case = cases.load(name)[1][number]
    xray, start = case.xrays[0], case.starts["far"]
    image, camera, mask = xray.image, xray.require_camera(), xray.mask
    if way == "inverted":
        image = image.max() - image
    elif way == "flipped":
        image, mask = image[:, ::-1], mask[:, ::-1]
    elif way == "noise":
        image = np.random.default_rng(number).random(image.shape)
    elif way == "other anatomy":
        other = cases.stored("chest" if name in ("lumbar", "vessels") else "lumbar")[number].xrays[
            0
        ]
        spare = [(0, side - 256) for side in image.shape]
        image, mask = jnp.pad(other.image, spare), jnp.pad(other.mask, spare)
    else:
        start = start.perturb(np.r_[0, 0, 0, 2000 * np.cross(camera.direction, (0.6, 0, 0.8))])
    return jf.Xray(image, camera, mask), start


def row(name: str, way: str) -> dict[str, Any]:
    """What `register` said of one set, spoiled in one way."""
    (ready, each), said, fooled = cases.load(name), collections.Counter(), 0
    for number, case in enumerate(each[: 5 if way in SPOILED else 10]):
        inputs = case.xrays[0], case.starts["wide"]
        inputs = spoiled(name, way, number) if way in SPOILED else inputs
        result = jf.register(ready, *inputs, search=TOO_FAR.get(way, jf.Search()))
        said[result.status_name] += 1
        fooled += bool(result.ok) and not case.error(result.pose, 1) < 2
    statuses = ", ".join(f"{count} {status}" for status, count in said.most_common())
    return {"input": way, "set": name, "wrong but ok": fooled, "statuses": statuses}


if __name__ == "__main__":
    ways = [*SPOILED, *TOO_FAR]
    for name in sys.argv[1:] or cases.SETS:
        for way in ways:
            found = row(name, way)
            update(
                "refusals", found, lambda r: (ways.index(r["input"]), cases.SETS.index(r["set"]))
            )
