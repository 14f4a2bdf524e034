"""A small experiment, which the tests run on one device, on four, and as two processes."""

import sys

import jax

if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 1)
    jax.distributed.initialize(
        sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1]
    )

import numpy as np
from scenes import TRUTH, camera, off, spine, xray

import jaxfluoro as jf


def starts(count):
    twists = np.random.default_rng(0).uniform(-1, 1, (count, 2, 3)) * [[2], [4]]
    return [off(*twist) for twist in twists]


def trials(count=5):
    view = xray()
    for number, start in enumerate(starts(count)):
        yield jf.batch.Trial(f"={number}", view, start, TRUTH, notes={"site": "007", "kvp": 80})


def drrs(mesh):
    poses = jf.Pose.from_matrix([pose.matrix for pose in starts(7)])
    return jf.batch.render(spine(), camera(), poses, mesh=mesh, progress=False)


def study(path, trials, mesh=None):
    return jf.batch.study(path, spine(), trials, mesh=mesh, progress=False, search=None)


if __name__ == "__main__":
    mesh = jax.make_mesh((2,), ("batch",))
    images, waiting = drrs(mesh), list(trials())
    # This compiles sooner but rounds otherwise, so it waits until the study's inputs are made.
    jax.config.update("jax_disable_most_optimizations", True)
    jf.save(f"found{sys.argv[2]}.npz", (images, study("study.csv", waiting, mesh)))
