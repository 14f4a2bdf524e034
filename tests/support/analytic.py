"""Volumes and cameras with known line integrals. Most share one shape, to share one compile."""

import numpy as np

import jaxfluoro as jf

SIDE, SHAPE = 32, (25, 30)
CUBE = (SIDE,) * 3


def affine(linear=1.0, shape=CUBE):
    """A grid about the origin, with these spacings or this 3x3 matrix."""
    matrix = np.eye(4)
    matrix[:3, :3] = linear if np.ndim(linear) == 2 else np.eye(3) * linear
    matrix[:3, 3] = -matrix[:3, :3] @ (np.subtract(shape, 1) / 2)
    return matrix


def volume(values, matrix=None, labels=None):
    matrix = affine(shape=values.shape) if matrix is None else matrix
    return jf.Volume(values, matrix, "attenuation", labels)


def gaussian(matrix, center=(0, 0, 0), sigma=4.0):
    """The voxels of a Gaussian blob whose peak is 1."""
    points = np.moveaxis(np.indices(CUBE), 0, -1) @ matrix[:3, :3].T + matrix[:3, 3]
    return np.exp(-((points - center) ** 2).sum(-1) / (2 * sigma**2))


def blobs():
    """A smooth volume with no symmetry."""
    matrix = affine()
    return volume(gaussian(matrix, (3, -2, 1), 3.5) + 0.7 * gaussian(matrix, (-5, 3, -4), 3.0))


def carm(primary=0.0, secondary=0.0, **options):
    options = {"sdd": 300, "sod": 200, "shape": SHAPE, "spacing": 1.5} | options
    return jf.Camera.carm(primary=primary, secondary=secondary, **options)


def parallel(direction=(0, 1, 0)):
    steps = {"column_step": (0.9, 0, 0), "row_step": (0, 0, -1.1)}
    return jf.Camera.parallel(direction=direction, detector=(0, 0, 0), shape=SHAPE, **steps)


def cone_rays(camera):
    """The source and each pixel's unit direction, in float64 and from the matrix alone."""
    matrix = np.asarray(camera.matrix, float)
    inverse = np.linalg.inv(matrix[:, :3])
    rows, columns = np.indices(camera.shape)
    rays = np.stack([columns, rows, np.ones(camera.shape)], -1) @ inverse.T
    return -inverse @ matrix[:, 3], rays / np.linalg.norm(rays, axis=-1, keepdims=True)


def gaussian_integral(origins, rays, center=(0, 0, 0), sigma=4.0):
    """The blob's integral along whole lines."""
    squared = (np.cross(np.subtract(center, origins), rays) ** 2).sum(-1)
    return sigma * np.sqrt(2 * np.pi) * np.exp(-squared / (2 * sigma**2))


def assert_same(image, expected, tolerance=1e-4):
    """No pixel is further off than this fraction of the largest."""
    peak = np.abs(np.asarray(expected)).max()
    assert peak > 0
    np.testing.assert_allclose(image, expected, rtol=0, atol=tolerance * peak)
