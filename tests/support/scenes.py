"""Simulated X-rays of the lumbar phantom, in the same shapes so that tests share compiled code."""

import functools

import jax
import numpy as np

import jaxfluoro as jf

TRUTH = jf.Pose.from_euler((4, -7, 10), (130, -60, 210))
CENTER = np.asarray(TRUTH.apply((0, 0, 0)))
TARGETS = CENTER + 80 * (np.indices((2, 2, 2)).reshape(3, -1).T - 0.5)


@functools.cache
def spine():
    return jf.prepare(jf.phantoms.lumbar(spacing=2.5))


def camera(primary=15, **changes):
    view = {"sdd": 1100, "sod": 750, "isocenter": CENTER, "shape": (128, 128), "spacing": 2.3}
    return jf.Camera.carm(primary=primary, **(view | changes))


def xray(view=None, pose=TRUTH, volume=None):
    """With scatter, noise, display gamma, 8 bits and a rod that the CT lacks."""
    view = camera() if view is None else view
    drr = jf.render(spine() if volume is None else volume, view, pose).at[40:45, :70].add(1.5)
    pixels = np.asarray(jf.Detector()(drr, key=jax.random.key(0)))
    return jf.Xray.from_intensity(np.round(255 * (pixels / pixels.max()) ** 0.6), view)


def off(degrees, mm, pose=TRUTH):
    return pose.perturb(np.r_[np.radians(degrees), mm], CENTER)


def mrpd(pose, truth=TRUTH):
    return float(jf.mrpd(pose, truth, TARGETS, camera()))
