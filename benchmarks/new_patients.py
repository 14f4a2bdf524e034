"""How long a user waits for the first patient, and for each one after: `new_patients.py [ROW ...]`.

Each row runs in a new process with no compilation cache, and its time includes compiling. The first
patient is the chest CT with its first stored X-ray, which is simulated; the CT is already prepared.
Another patient is timed right after that one, with `prepare` and `Xray.from_intensity`, on a
simulated X-ray of 300x380 pixels. The vessels and DiffDRR's CT share the chest's size class. The
lumbar CT is in a smaller one, so its marcher compiles anew.

The study has 20 resamplings of the chest CT, from 96x96x90 to 512x512x600 voxels, each with a
detector of its own. The command line is timed as a whole process, on DiffDRR's CT as a NIfTI file
and on the vessels, after one run on the chest. Tracking follows 500 simulated frames of 1024x1024
that a generator makes. The gradient is that of a point's place on the first five chest cases, along
a change of the X-rays that shifts and shears them, against central differences of 0.1 pixels, which
are solved to 0.001 pixels. With one view the place is the point's pixel, since its depth is too
weakly fixed for differences to settle. Errors are the worst of a row.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cases
import jax
import jax.numpy as jnp
import numpy as np
from common import Row, child, command, peak_gb, resized, rtk_frame, seconds, update

import jaxfluoro as jf

_SHAPE = (300, 380)


def read(name: str) -> jf.Volume:
    """A set's CT. The vessels have no unit, so they get about the attenuation of contrast agent."""
    ct = cases.read(name)
    return jf.Volume(ct.values / 5000, ct.world_from_voxel, ct.unit) if name == "vessels" else ct


def visit(ct: jf.Volume, shape: tuple[int, int] = _SHAPE) -> tuple[np.ndarray, jf.Camera, jf.Pose]:
    """The pixels and camera of an X-ray of the CT where it is, and a start to search from."""
    center, random = np.asarray(ct.center), np.random.default_rng(0)
    view = {"sdd": 1100, "sod": 750, "primary": 20, "isocenter": center}
    camera = jf.Camera.carm(shape=shape, spacing=340 / max(shape), **view)
    pixels = cases.pixels(ct, camera, jf.Pose.identity(), random)
    return pixels, camera, cases.off(jf.Pose.identity(), center, (15, 30), random)


def first(start: str) -> Row:
    """The first call of a process."""
    ready, case = jf.prepare(read("chest")), cases.stored("chest")[0]
    arguments, search = (ready, case.xrays[0], case.starts[start]), cases.SEARCHES[start]
    jax.block_until_ready(arguments)
    return {"seconds": seconds(lambda: jf.register(*arguments, search=search))}


def another(name: str) -> Row:
    """The second patient of a process."""
    first("far")
    ct = read(name)
    pixels, camera, start = visit(ct)
    results = []

    def run() -> jf.Result:
        results.append(jf.register(jf.prepare(ct), jf.Xray.from_intensity(pixels, camera), start))
        return results[0]

    row = {"seconds": seconds(run)}
    found = results[0].pose, jf.Pose.identity(), ct.center + cases.CUBE
    return row | cases.worst_errors([found], camera)


def study() -> Row:
    """How often the search's programs are compiled for 20 patients."""
    compiled, chest, errors = [], read("chest"), []

    def listen(event: str, _: float, fun_name: str = "", **__: Any) -> None:
        compiled.extend([fun_name] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    with tempfile.TemporaryDirectory() as folder:
        for number, size in enumerate(np.geomspace((96, 96, 90), (512, 512, 600), 20)):
            ct = resized(chest, tuple(size.round().astype(int)))
            pixels, camera, start = visit(ct, (240 + 9 * number, 300 - 3 * number))
            xray, targets = jf.Xray.from_intensity(pixels, camera), ct.center + cases.CUBE
            trial = jf.batch.Trial(number, xray, start, jf.Pose.identity(), targets)
            rows = jf.batch.study(Path(folder, "table.csv"), ct, [trial], progress=False)
            errors.append((rows[0]["mrpd_mm"], rows[0]["mtre_mm"]))
    count = max(compiled.count(f"jit({name})") for name in ("correlate", "screen", "_solve"))
    mrpd, mtre = np.max(errors, axis=0)
    return {"searches compiled": count, "mRPD (mm)": mrpd, "mTRE (mm)": mtre}


def command_line(name: str) -> Row:
    """`jaxfluoro register` on a patient, with the cache that the chest left."""
    with tempfile.TemporaryDirectory() as folder:
        for patient, shape in (("chest", (256, 256)), (name, _SHAPE)):
            ct = read(patient)
            pixels, camera, start = visit(ct, shape)
            jf.io.write_volume(Path(folder, "ct.nii"), ct)
            jf.io.write_image(Path(folder, "view.dcm"), jf.Xray.from_intensity(pixels, camera))
            jf.io.write_pose(Path(folder, "start.json"), start)
            line = "register ct.nii view.dcm --pose start.json"
            took, peak = command(line, Path(folder), str(Path(folder, "cache")))
    return {"seconds": took, "peak GB": peak}


def tracking() -> Row:
    """The peak memory of a long run."""
    ct = read("chest")
    ready, camera = jf.prepare(ct), visit(ct, (1024, 1024))[1]
    poses = [jf.Pose.exp(np.sin(n / 9) * np.repeat([0.03, 5], 3), ct.center) for n in range(500)]

    def frames() -> Iterator[jf.Xray]:
        for number, pose in enumerate(poses):
            drr = jf.render(ready, camera.resize((256, 256)), pose)
            pixels = jf.Detector()(drr, key=jax.random.key(number))
            yield jf.Xray.from_intensity(jax.image.resize(pixels, camera.shape, "linear"), camera)

    results, targets = jf.track(ready, frames(), poses[0]), ct.center + cases.CUBE
    found = [(one.pose, pose, targets) for one, pose in zip(results, poses, strict=True)]
    return {"peak GB": peak_gb()} | cases.worst_errors(found, camera)


def gradient(views: int) -> Row:
    """The worst relative difference between the implicit derivative and central differences."""
    ready = jf.prepare(read("chest"))

    def difference(case: cases.Case) -> float:
        xrays, point = case.xrays[:views], case.truth.inverse().apply(case.targets[0])
        images = jnp.stack([xray.image for xray in xrays])
        down, right = jnp.gradient(images, axis=(1, 2))
        change = (down + jnp.linspace(-1, 1, 256)[:, None] * right) * (images > 0)

        def place(images: Any, solver: jf.GaussNewton | None = None) -> Any:
            changed = [
                jf.Xray(image, x.camera, x.mask) for image, x in zip(images, xrays, strict=True)
            ]
            result = jf.register(ready, changed, case.starts["near"], search=None, solver=solver)
            moved = result.pose.apply(point)
            return moved if views > 1 else xrays[0].require_camera().project(moved)

        slope = jnp.tensordot(jax.jacrev(place)(images), change, 3)
        # The default tolerance would blur so small a difference.
        exact = jf.GaussNewton(tolerance=0.001)
        central = (place(images + 0.1 * change, exact) - place(images - 0.1 * change, exact)) / 0.2
        return float(jnp.linalg.norm(slope - central) / jnp.linalg.norm(central))

    return {"difference %": 100 * max(map(difference, cases.stored("chest")[:5]))}


ROWS = {
    "first register, default search": (first, "far"),
    "first register, search=None": (first, "near"),
    "another patient: the vessels": (another, "vessels"),
    "another patient: DiffDRR's CT": (another, "new"),
    "another patient: the lumbar CT": (another, "lumbar"),
    "a study of 20 patients": (study,),
    "command line: the vessels": (command_line, "vessels"),
    "command line: DiffDRR's CT": (command_line, "new"),
    "tracking 500 frames": (tracking,),
    "gradient by the pixels, one view": (gradient, 1),
    "gradient by the pixels, two views": (gradient, 2),
}

if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--row", name]:
            function, *arguments = ROWS[name]
            print(json.dumps(function(*arguments)))
        case words:
            for name in ROWS:
                if not words or any(word in name for word in words):
                    row = {"task": name} | child(__file__, "--row", name)
                    row |= {"RTK frames": row["seconds"] / rtk_frame()} if "seconds" in row else {}
                    update("new_patients", row, lambda row: list(ROWS).index(row["task"]))
