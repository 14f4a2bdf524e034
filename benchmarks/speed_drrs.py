"""The rows of `speed.py` that render, and the inputs that all its rows share."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from common import Row, data_path, resized

import jaxfluoro as jf

#: The chest CT is resampled to the other shapes, over the same extent.
VOLUMES = {"small": (64, 64, 64), "chest": (256, 256, 253), "large": (512, 512, 600)}
#: The C-arm's primary and secondary angles, in degrees.
VIEWS = {"frontal": (0, 0), "oblique": (40, 20), "lateral": (90, 0), "axial": (0, 90)}
#: With the frontal and lateral views, these go halfway around the body in steps of 15 degrees.
ANGLES = {f"{angle} degrees": (angle, 0) for angle in range(15, 180, 15) if angle != 90}
BATCHES = ("loop", "vmap", "jf.batch")


class Job(NamedTuple):
    """The call to time, how many items it does, and the worst errors of its results."""

    call: Callable[[], Any]
    count: int = 1
    errors: Callable[[list[Any]], Row] | None = None


def volume_file(folder: Path, name: str) -> Path:
    """The CT of that size, written once."""
    if not (path := folder / f"{name}.nii").exists():
        ct = jf.read_volume(data_path("chest_ct.nii.gz"))
        jf.io.write_volume(path, resized(ct, VOLUMES[name]))
    return path


def carm(ct: jf.Volume, side: int = 256, view: str = "frontal") -> jf.Camera:
    """A 300 mm detector about the CT's center."""
    angles = dict(zip(("primary", "secondary"), (VIEWS | ANGLES)[view], strict=True))
    return jf.Camera.carm(
        sdd=1100, sod=750, isocenter=ct.center, shape=(side, side), spacing=300 / side, **angles
    )


def _wrist() -> tuple[jf.Volume, jf.Camera]:
    wrist = jf.datasets.wrist()
    return _posed(wrist.radius, wrist.pose.matrix), wrist.xrays[0].require_camera()


def _knee() -> tuple[jf.Volume, jf.Camera]:
    meshes, runs = jf.datasets.knee()
    matrix = jf.io.read_table(data_path("knee/femur_reference.csv"))[0].reshape(4, 4)
    return _posed(jf.read_mesh(meshes["femur"]), matrix), runs[0][0].require_camera()


def _posed(volume: jf.Volume, matrix: Any) -> jf.Volume:
    frame = np.asarray(matrix, float) @ np.asarray(volume.world_from_voxel, float)
    return jf.Volume(volume.values, frame, volume.unit)


#: Bodies where the real X-rays show them, and the first of their cameras.
REAL = {"the wrist's radius": _wrist, "the knee's femur": _knee}


class Drr(NamedTuple):
    """A rendering. `by` names what a gradient is taken by, and `source` how the CT is held."""

    volume: str = "chest"
    side: int = 256
    view: str = "frontal"
    source: str = "prepared"
    interface: str = "function"
    count: int = 1
    by: str = ""
    labels: int = 0

    @property
    def name(self) -> tuple[str, str, str]:
        """The feature, the input and the interface."""
        feature = f"gradient by the {self.by}" if self.by else "render"
        feature = f"render_labels, {self.labels} labels" if self.labels else feature
        volume = "x".join(map(str, VOLUMES.get(self.volume, [self.volume])))
        sizes = f"{volume} {self.source}, {self.side}x{self.side}"
        batch = f" of {self.count}" * (self.interface in BATCHES)
        return feature, f"{sizes}, {self.view}", self.interface + batch

    def scene(self, folder: Path) -> tuple[jf.Volume, jf.Camera]:
        """The CT and the camera. Labels are ranges of HU that hold equally many voxels."""
        if self.volume not in VOLUMES:
            ct, camera = REAL[self.volume]()
            return ct, camera.resize((self.side, self.side))
        ct = jf.read_volume(volume_file(folder, self.volume))
        if self.labels:
            edges = np.quantile(np.asarray(ct.values), np.arange(1, self.labels) / self.labels)
            ct = ct.with_labels(np.digitize(ct.values, edges).astype(np.uint8))
        return ct, carm(ct, self.side, self.view)

    def poses(self, ct: jf.Volume) -> jf.Pose:
        """A batch's poses, up to 6 degrees and 10 mm off on each axis."""
        limits = np.repeat([0.1, 10], 3)
        twists = np.random.default_rng(0).uniform(-limits, limits, (self.count, 6))
        return jax.vmap(lambda twist: jf.Pose.exp(twist, ct.center))(twists)

    def job(self, folder: Path) -> Job:
        """The call, on inputs that are ready."""
        (ct, camera), pose = self.scene(folder), jf.Pose.identity()
        held: Any = ct if self.source == "raw" else jf.prepare(ct)
        held = jf.attenuation(held) if self.by == "voxels" else held
        held = jf.build_slabs(held, camera) if self.source == "slabs" else held
        function: Any = jf.render
        if self.labels:
            function = partial(jf.render_labels, labels=list(range(self.labels)))
        if self.by:
            argument = {"voxels": 0, "pose": 2}[self.by]
            function = jax.grad(lambda *scene: jnp.sum(jf.render(*scene) ** 2), argument)
        if self.interface in BATCHES:
            pose = self.poses(ct)
        single = jax.jit(function)
        each = list(map(jf.Pose, pose.matrix)) if self.interface == "loop" else []
        function = {
            "function": function,
            "loop": lambda *scene: [single(*scene[:2], one) for one in each],
            "jit": single,
            "vmap": jax.jit(jax.vmap(function, (None, None, 0))),
            "jf.batch": partial(jf.batch.render, progress=False),
        }[self.interface]
        return Job(partial(function, *jax.block_until_ready((held, camera, pose))), self.count)
