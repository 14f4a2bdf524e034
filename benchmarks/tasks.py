"""The rows of `speed.py`: each feature, on an input, through an interface."""

import functools
import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cases
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import speed_studies as studies
from common import Row
from speed_drrs import ANGLES, BATCHES, REAL, VIEWS, VOLUMES, Drr, Job, volume_file

import jaxfluoro as jf

#: Rows that repeat go through this many of the chest's cases.
CASES = 5
KEY = jax.random.key(0)


class Registration(NamedTuple):
    """The first view of the chest's cases, from one kind of start."""

    start: str
    interface: str = "function"
    volume: str = "chest"
    side: int = 256

    @property
    def name(self) -> tuple[str, str, str]:
        """The feature, the input and the interface."""
        sizes = f"{'x'.join(map(str, VOLUMES[self.volume]))} prepared, {self.side}x{self.side}"
        batch = f" of {CASES}" * (self.interface in BATCHES)
        return f"register, {self.start}", sizes, self.interface + batch

    def job(self, folder: Path) -> Job:
        """Each call takes the next case, or all of them as a batch."""
        ready = jf.prepare(jf.read_volume(volume_file(folder, self.volume)))
        each, search = cases.stored("chest")[:CASES], cases.SEARCHES[self.start]
        inputs = [(self._xray(case), case.starts.get(self.start)) for case in each]

        def one(inputs: Any, ready: jf.Prepared) -> jf.Pose:
            return jf.register(ready, *inputs, search=search).pose

        def worst(poses: list[jf.Pose]) -> Row:
            found = zip(np.reshape([pose.matrix for pose in poses], (-1, 4, 4)), each, strict=True)
            triples = [(jf.Pose.from_matrix(m), case.truth, case.targets) for m, case in found]
            return cases.worst_errors(triples, each[0].xrays[0].require_camera())

        if self.interface in ("function", "jit"):
            function, turns = (
                jax.jit(one) if self.interface == "jit" else one,
                itertools.cycle(inputs),
            )
            return Job(lambda: function(next(turns), ready), errors=worst)

        stack = jax.tree.map(lambda *leaves: jnp.stack(leaves), *inputs)
        if self.interface == "vmap":
            return Job(partial(jax.jit(jax.vmap(one, (0, None))), stack, ready), CASES, worst)
        return Job(partial(jf.batch.apply, one, stack, ready, progress=False), CASES, worst)

    def _xray(self, case: cases.Case) -> jf.Xray:
        xray, shape = case.xrays[0], (self.side, self.side)
        image, mask = (jax.image.resize(part, shape, "nearest") for part in (xray.image, xray.mask))
        return jf.Xray(image, xray.require_camera().resize(shape), mask)


class Other(NamedTuple):
    """Any other feature: `make` gets a `Chest`, and gives the job or just its call."""

    name: tuple[str, str, str]
    make: Callable[["Chest"], Job | Callable[[], Any]]

    def job(self, folder: Path) -> Job:
        """The call, on inputs that are ready."""
        made = self.make(Chest(folder))
        return made if isinstance(made, Job) else Job(made)


class Command(NamedTuple):
    """A whole process, in the folder that `Chest.write_files` filled."""

    line: str

    @property
    def name(self) -> tuple[str, str, str]:
        """The feature, the input and the interface."""
        command, _, rest = self.line.partition(" ")
        return f"jaxfluoro {command}", rest, "command line"


class Chest:
    """The chest CT, its first case, and what is made from them on demand."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.case = folder, cases.stored("chest")[0]
        self.ct, self.xray = jf.read_volume(volume_file(folder, "chest")), self.case.xrays[0]
        self.ready, self.camera = jf.prepare(self.ct), self.xray.require_camera()
        self.view = self.ready, self.camera, self.case.truth
        self.drr = jf.render(*self.view)

    @functools.cached_property
    def signatures(self) -> jf.Signatures:
        """At the paper's sizes, learned once."""
        if not (path := self.folder / "signatures.npz").exists():
            jf.save(path, jf.learn_signatures(*self.view, key=KEY))
        return jf.load(path, jf.Signatures)

    @property
    def paths(self) -> jax.Array:
        """One for each pixel."""
        return jf.render_paths(*self.view, self.signatures.bins).reshape(self.drr.size, -1)

    def write_files(self) -> None:
        """What the commands read."""
        jf.io.write_volume(self.folder / "ct.nii.gz", self.ct)
        jf.io.write_image(self.folder / "view.dcm", self.xray)
        jf.io.write_camera(self.folder / "camera.json", self.camera)
        for name, pose in (self.case.starts | {"truth": self.case.truth}).items():
            jf.io.write_pose(self.folder / f"{name}.json", pose)

    def tracking(self) -> Job:
        """30 frames that each move by 2 mm and 1 degree, in a direction that wanders."""
        random, targets = np.random.default_rng(0), self.case.targets
        poses, heading = [self.case.truth], random.normal(size=(2, 3))
        for _ in range(29):
            heading += random.normal(size=(2, 3))
            heading /= np.linalg.norm(heading, axis=1, keepdims=True)
            twist = np.r_[np.radians(heading[0]), 2 * heading[1]]
            poses.append(poses[-1].perturb(twist, targets.mean(0)))
        frames = [
            cases.photograph(self.ready, self.camera, pose, np.random.default_rng(1))
            for pose in poses
        ]

        def worst(runs: list[jf.Result]) -> Row:
            found = [(one.pose, pose, targets) for one, pose in zip(runs[0], poses, strict=True)]
            return cases.worst_errors(found, self.camera)

        return Job(partial(jf.track, self.ready, frames, poses[0]), len(frames), worst)


def _segment(method: str, interface: str, chest: Chest) -> Job:
    segment = partial(jf.segment, method=method)
    xray, count = jf.Xray(jf.render(chest.ready, chest.camera.resize((512, 512)), chest.view[2])), 1
    function = eqx.filter_jit(segment) if interface == "jit" else segment
    if interface.startswith("vmap"):
        function, count = eqx.filter_jit(jax.vmap(segment, (None, 0))), 4
        xray = jax.tree.map(lambda leaf: jnp.stack([leaf] * 4), xray)
    return Job(partial(function, chest.signatures, xray), count)


def _other(feature: str, size: str, make: Callable[[Chest], Any]) -> Other:
    return Other((feature, size, "function"), make)


def _histogram(image: jax.Array, drr: jax.Array) -> jax.Array:
    return jf.mutual_information(jf.joint_histogram(jf.unit_range(image), jf.unit_range(drr)))


_PIXELS, _CT, _TWO = "256x256", "256x256x253", "256x256x253 prepared, two views"
_SEGMENTS = [("likelihood", "function"), ("neighbors", "function")]
_SEGMENTS += [("context", interface) for interface in ("function", "jit", "vmap of 4")]
TASKS = [
    *(Drr(view=view) for view in VIEWS | ANGLES),
    *(Drr(volume, 512, "its first camera") for volume in REAL),
    *(Drr(side=side) for side in (64, 1536)),
    *(Drr("small", side) for side in (64, 256)),
    *(Drr("large", side) for side in (64, 256, 1536)),
    *(Drr(volume, source="raw") for volume in VOLUMES),
    Drr(source="slabs"),
    Drr(interface="jit"),
    Drr(interface="vmap"),
    *(Drr(interface=interface, count=32) for interface in BATCHES),
    *(Drr(side=64, interface=interface, count=256) for interface in BATCHES),
    *(Drr(view=view, interface="jit", by="pose") for view in ("frontal", "oblique", "lateral")),
    Drr(side=1536, interface="jit", by="pose"),
    *(Drr(interface=interface, count=16, by="pose") for interface in ("loop", "vmap")),
    *(Drr(volume, source="raw", interface="jit", by="voxels") for volume in ("small", "chest")),
    *(Drr(source="raw", labels=labels) for labels in (4, 32)),
    _other("prepare", _CT, lambda c: jax.clear_caches() or partial(jf.prepare, c.ct)),
    _other("build_slabs", _PIXELS, lambda c: partial(jf.build_slabs, *c.view)),
    _other("Detector", _PIXELS, lambda c: partial(jf.Detector(), c.drr, key=KEY)),
    _other(
        "read_volume", f"{_CT}, .nii.gz", lambda c: partial(jf.read_volume, c.folder / "ct.nii.gz")
    ),
    _other(
        "read_xray", f"{_PIXELS}, DICOM", lambda c: partial(jf.read_xray, c.folder / "view.dcm")
    ),
    *(Registration(start) for start in cases.SEARCHES),
    *(Registration("near", interface) for interface in ("jit", "vmap")),
    *(Registration("far", interface) for interface in ("vmap", "jf.batch")),
    Registration("far", volume="large", side=1536),
    _other("track", f"30 frames of {_PIXELS}", Chest.tracking),
    _other("register, rough cameras", _TWO, lambda c: studies.rough_cameras(c.ready, c.case)),
    _other("register, clicks", _TWO, lambda c: studies.clicks(c.ready, c.case)),
    _other("triangulate", "125 points, two views", lambda c: studies.triangulation(c.case)),
    _other("register_bodies", "5 vertebrae, two views", lambda _: studies.bent_spine()),
    _other("warp", "5 vertebrae", lambda _: studies.warping()),
    _other("find_foreign", _PIXELS, lambda c: partial(jf.find_foreign, c.ready, c.xray, c.view[2])),
    _other("read_mesh", "the knee's femur", lambda _: studies.mesh()),
    _other("register, far", "real wrist, two views", lambda _: studies.wrist()),
    _other("register_bodies", "real wrist, 3 bones", lambda _: studies.wrist_bones()),
    _other("register, none", "real knee, two views", lambda _: studies.knee()),
    _other("track", "real knee, 2 meshes, two views", lambda _: studies.knee_tracking()),
    _other("learn_prior", _PIXELS, lambda c: partial(jf.learn_prior, c.ready, c.xray, c.view[2])),
    _other("simulate_prior", _PIXELS, lambda c: partial(jf.simulate_prior, *c.view, key=KEY)),
    _other("mutual_information", _PIXELS, lambda c: partial(_histogram, c.xray.image, c.drr)),
    _other(
        "pattern_intensity", _PIXELS, lambda c: partial(jf.pattern_intensity, c.drr, c.xray.image)
    ),
    _other(
        "learn_signatures", "80 views", lambda c: partial(jf.learn_signatures, *c.view, key=KEY)
    ),
    _other("render_paths", _PIXELS, lambda c: partial(jf.render_paths, *c.view, c.signatures.bins)),
    _other("prepare_layers", _CT, lambda c: partial(jf.prepare_layers, c.ready, c.signatures.bins)),
    _other(
        "emd_matrix",
        "65536 x 256 paths",
        lambda c: partial(jf.emd_matrix, c.paths, c.paths[:256], c.signatures.bins),
    ),
    *(
        Other((f"segment, {method}", "512x512", interface), partial(_segment, method, interface))
        for method, interface in _SEGMENTS
    ),
    Command("render ct.nii.gz"),
    Command("register ct.nii.gz view.dcm --pose near.json --no-search"),
    Command("register ct.nii.gz view.dcm --pose far.json"),
    Command("track ct.nii.gz view.dcm --pose near.json --no-search"),
    Command("prior ct.nii.gz view.dcm --pose truth.json"),
    Command("learn ct.nii.gz --camera camera.json --pose truth.json"),
    Command("segment signatures.npz view.dcm"),
    Command("demo"),
]
