"""The rows of `accelerator.py`, in groups, the most valuable first."""

import itertools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cases
import jax
import jax.numpy as jnp
import numpy as np
import peers
from common import Row, peak_gb, repeated, resized

import jaxfluoro as jf

#: The largest difference from the CPU's result that passes, as a fraction of the largest value.
TOLERANCE = 0.01
#: The C-arm's primary and secondary angles, in degrees.
VIEWS = {"frontal": (0, 0), "oblique": (40, 20), "lateral": (90, 0)}


def groups(is_tiny: bool) -> dict[str, Callable[[], Iterator[Row]]]:
    """Each group by its name. Sizes are the sides of the CT and of the detector."""
    small, large, huge = (32, 40, 48) if is_tiny else (256, 512, 1024)
    spacing, side, count = (4.0, 96, 2) if is_tiny else (1.0, 256, 32)
    return {
        "checks": partial(checks, 2 * spacing, side // 2),
        "render, small": partial(drrs, small, small, count),
        "render, large": partial(drrs, large, huge, 0),
        "register": partial(registrations, spacing, side),
        "learn": partial(learning, spacing, side, is_tiny),
    }


def checks(spacing: float, side: int) -> Iterator[Row]:
    """Values and gradients on the default device, against the CPU's."""
    ct = jf.phantoms.lumbar(spacing)
    plain, bins = jf.attenuation(ct.with_labels(None)), jf.segmentation.path_bins(ct)

    def histogram(*scene: Any) -> jax.Array:
        drr = jf.unit_range(jf.render(*scene))
        return jf.joint_histogram(drr, drr[::-1])

    features = {
        "render, raw": (ct, jf.render),
        "render, prepared": (jf.prepare(ct), jf.render),
        "gradient by the pose": (jf.prepare(ct), lambda *scene: _gradient("pose")(*scene).matrix),
        "gradient by the voxels": (plain, lambda *s: _gradient("voxels")(*s).values),
        "render_labels": (ct, partial(jf.render_labels, labels=list(range(9)))),
        "render_paths": (ct, partial(jf.render_paths, bins=bins)),
        "joint_histogram": (ct, histogram),
    }
    for name, (volume, function) in features.items():
        scene, call = (volume, _carm(side, "oblique"), jf.Pose.identity()), jax.jit(function)
        first, second = (np.asarray(call(*scene)) for _ in range(2))
        expected = np.asarray(call(*jax.device_put(scene, jax.devices("cpu")[0])))
        off, varies = (
            float(np.abs(first - other).max() / np.abs(expected).max())
            for other in (expected, second)
        )
        row = {"feature": name, "from the CPU's": off, "between runs": varies}
        yield row if off < TOLERANCE else row | {"failed": "it differs from the CPU's"}


def drrs(voxels: int, side: int, count: int) -> Iterator[Row]:
    """Single DRRs and their gradients, and batches of `count` poses unless that is 0."""
    ct = jf.attenuation(resized(jf.phantoms.lumbar(), (voxels,) * 3))
    ready = jf.prepare(ct)
    tasks = [(by, view, 1) for by in ("", "pose") for view in VIEWS]
    tasks += [(by, "frontal", count) for by in ("", "pose") if count] + [("voxels", "oblique", 1)]
    for by, view, size in tasks:
        camera, function = _carm(side, view), _gradient(by) if by else jf.render
        poses = [_off((5, 10), seed) for seed in range(size)]
        pose = poses[0]
        if size > 1:
            function, pose = jax.vmap(function, (None, None, 0)), _stacked(poses)
        function = jax.jit(function) if by or size > 1 else function
        call = partial(function, ct if by == "voxels" else ready, camera, pose)
        name = f"gradient by the {by}" if by else "render"
        scene = f"{voxels}^3, {side}x{side}, {view}" + f", vmap of {size}" * (size > 1)
        row, (result,) = _timed(name, scene, call, size)
        for column, is_graph in (("nanodrr", False), ("nanodrr's graph", True)):
            peer = partial(peers.nanodrr, ct, camera, by, poses, is_graph)
            if took := _peer_seconds(peer, None if by else result):
                row[column] = 1e3 * took / size / row["warm (ms)"]
        yield row


def registrations(spacing: float, side: int) -> Iterator[Row]:
    """One view, from starts within 5 degrees and 10 mm, and within 20 degrees and 40 mm."""
    ready, camera, truth = jf.prepare(jf.phantoms.lumbar(spacing)), _carm(side), jf.Pose.identity()
    xrays = [cases.photograph(ready, camera, truth, np.random.default_rng(n)) for n in range(5)]
    for start in ("near", "far"):
        starts = [_off(cases.RANGES[start], seed) for seed in range(len(xrays))]
        inputs = itertools.cycle(zip(xrays, starts, strict=True))
        register = partial(jf.register, ready, search=cases.SEARCHES[start])
        call = partial(lambda register, inputs: register(*next(inputs)), register, inputs)
        scene = f"{'x'.join(map(str, ready.shapes[0]))}, {side}x{side}"
        row, results = _timed(f"register, {start}", scene, call, least=len(xrays))
        errors = cases.worst_errors([(one.pose, truth, cases.CUBE) for one in results], camera)
        is_ok = all(result.ok for result in results)
        yield row | errors | ({} if is_ok else {"failed": "it is not ok"})


def learning(spacing: float, side: int, is_tiny: bool) -> Iterator[Row]:
    """k-medians, signatures at the paper's sizes, and a segmentation with them."""
    count, levels = (2000, 20) if is_tiny else (500_000, 500)
    key, random = jax.random.key(0), np.random.default_rng(0)
    points = jnp.asarray(random.random((count, 50), np.float32).cumsum(1))
    call = partial(jf.kmedians, points, random.integers(levels, size=count), key=key)
    yield _timed("kmedians", f"{count} paths in {levels} groups", call)[0]

    ready, camera = jf.prepare(jf.phantoms.lumbar(spacing)), _carm(side)
    options = {"views": 4, "levels": levels, "steps": 20} if is_tiny else {"views": 80}
    call = partial(jf.learn_signatures, ready, camera, key=key, **options)
    row, (signatures,) = _timed("learn_signatures", f"{options['views']} views", call)
    yield row
    call = partial(jf.segment, signatures, jf.Xray(jf.render(ready, camera)))
    yield _timed("segment", f"{side}x{side}", call)[0]


def _timed(
    feature: str, scene: str, call: Callable[[], Any], count: int = 1, least: int = 1
) -> tuple[Row, list[Any]]:
    """A row, and the results of the first `least` calls."""
    (cold, *warm), results = repeated(call, least)
    times = {"cold (s)": cold, "warm (ms)": 1e3 * float(np.median(warm)) / count}
    return {"feature": feature, "input": scene, **times, "peak GB": peak_gb()}, results


def _peer_seconds(make: Callable[[], Callable[[], Any]], ours: jax.Array | None) -> float | None:
    """The warm time of a peer's call, or None if it is missing, fails or gives another image."""
    try:
        (_, *warm), (image,) = repeated(make())
        if ours is not None:
            peers.check_image("nanodrr", image.cpu().numpy().reshape(ours.shape), np.asarray(ours))
    except Exception as error:
        print(f"without nanodrr: {error!r}", file=sys.stderr)
        return None
    return float(np.median(warm))


def _gradient(by: str) -> Callable[..., Any]:
    return jax.grad(lambda *scene: jnp.sum(jf.render(*scene) ** 2), {"voxels": 0, "pose": 2}[by])


def _carm(side: int, view: str = "frontal") -> jf.Camera:
    angles = dict(zip(("primary", "secondary"), VIEWS[view], strict=True))
    return jf.Camera.carm(sdd=1100, sod=750, shape=(side, side), spacing=300 / side, **angles)


def _off(limits: tuple[float, float], seed: int) -> jf.Pose:
    return cases.off(jf.Pose.identity(), np.zeros(3), limits, np.random.default_rng(seed))


def _stacked(poses: list[jf.Pose]) -> jf.Pose:
    return jf.Pose(jnp.stack([pose.matrix for pose in poses]))
