"""DICOM files of beads at known places, built from the standard's definitions alone."""

import numpy as np
import pydicom
from pydicom import uid

BEADS = np.array([[9.0, -7.0, 6.0], [-11.0, 8.0, -2.0], [3.0, 10.0, -9.0]])


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def write(path, pixels, *, bits=None, syntax=uid.ExplicitVRLittleEndian, bare=False, **tags):
    """One file. A tag of None is left out, and `bare` drops the preamble and the file meta."""
    dataset = item(PatientName="Secret^Name", PatientID="SECRET123")
    dataset.set_pixel_data(pixels, "MONOCHROME2", bits or 8 * pixels.itemsize)
    dataset.SOPClassUID = uid.XRayAngiographicImageStorage
    for keyword, value in tags.items():
        if value is not None:
            is_array = isinstance(value, np.ndarray)
            setattr(dataset, keyword, np.round(value, 6).ravel().tolist() if is_array else value)
    path.parent.mkdir(parents=True, exist_ok=True)
    if bare:
        del dataset.file_meta
        dataset.save_as(path, implicit_vr=True)
        return path
    if syntax.is_compressed:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path, enforce_file_format=True)
    return path


def ct_slices(depths, right=(1, 0, 0), down=(0, 1, 0)):
    """The HU and the geometry tags of slices through the beads, as the table moves along z."""
    right, down, spacing = np.array(right, float), np.array(down, float), np.array([1.25, 1.0])
    rows, columns = np.indices((40, 48))[..., None]
    for depth in depths:
        corner = -23.5 * right - 19.5 * 1.25 * down + (0, 0, depth)
        points = corner + columns * spacing[1] * right + rows * spacing[0] * down
        hu = -1000 + sum(3000 * np.exp(-((points - bead) ** 2).sum(-1) / 10) for bead in BEADS)
        tags = {"ImagePositionPatient": corner, "ImageOrientationPatient": np.append(right, down)}
        yield hu, tags | {"PixelSpacing": spacing}


CT = {"SOPClassUID": uid.CTImageStorage, "Modality": "CT", "SeriesInstanceUID": "2.25.7"}
DEPTHS = np.arange(-21, 21, 1.5)


def write_ct(folder, depths=DEPTHS, *, axes=(), name="{}.dcm", rescale=None, edit=None, **tags):
    """A series whose names, instance numbers and thickness all mislead."""
    paths, order = [], np.random.default_rng(0).permutation(len(depths))
    for index, (hu, geometry) in enumerate(ct_slices(depths, *axes)):
        slope, intercept = rescale(index) if rescale else (1, -1024)
        stored = np.rint((hu - intercept) / slope).astype(np.int16)
        if edit:
            edit(stored)
        usual = CT | {"SeriesNumber": 2, "InstanceNumber": int(order[index]), "SliceThickness": 5}
        usual |= {"RescaleSlope": slope, "RescaleIntercept": intercept}
        paths.append(write(folder / name.format(order[index]), stored, **usual | geometry | tags))
    return paths


def bead_error_in_voxels(volume):
    """The furthest that a bead's centroid is from its place."""
    matrix = np.asarray(volume.world_from_voxel, float)
    points = np.moveaxis(np.indices(volume.shape), 0, -1) @ matrix[:3, :3].T + matrix[:3, 3]
    errors = []
    for bead in BEADS:
        near = np.linalg.norm(points - bead, axis=-1) < 8
        weight = np.maximum(np.asarray(volume.values)[near] + 1000, 0)
        shift = weight @ points[near] / weight.sum() - bead
        errors.append(np.linalg.norm(np.linalg.solve(matrix[:3, :3], shift)))
    return max(errors)


SHAPE, SPACING = (72, 96), np.array([1.0, 0.8])
XA = {
    "Modality": "XA",
    "DistanceSourceToDetector": 1100,
    "DistanceSourceToPatient": 720,
    "ImagerPixelSpacing": SPACING,
    "PositionerPrimaryAngle": 30,
    "PositionerSecondaryAngle": -20,
    "PixelIntensityRelationship": "LIN",
}


def shadows(source, corner, right, down):
    """The line integrals through the beads, on a detector with its first pixel at `corner`."""
    rows, columns = np.indices(SHAPE)[..., None]
    rays = corner + columns * SPACING[1] * np.array(right) + rows * SPACING[0] * np.array(down)
    rays = (rays - source) / np.linalg.norm(rays - source, axis=-1, keepdims=True)
    return sum(2 * np.exp(-(np.cross(b - source, rays) ** 2).sum(-1) / 2) for b in BEADS)


def carm_shadows(primary=30, secondary=-20, shift=(0, 0)):
    """As a C-arm shows them. The angles are the detector's longitude and latitude."""
    a, b = np.radians([primary, secondary])
    beam = np.array([np.sin(a) * np.cos(b), -np.cos(a) * np.cos(b), np.sin(b)])
    right = np.array([np.cos(a), np.sin(a), 0])
    down = np.array([np.sin(a) * np.sin(b), -np.cos(a) * np.sin(b), -np.cos(b)])
    row, column = ((np.array(SHAPE) - 1) / 2 + shift) * SPACING
    return shadows(-720 * beam, 380 * beam - column * right - row * down, right, down)


def intensity(integrals, top=60000):
    return np.rint(top * np.exp(-integrals)).astype(np.uint16)


def bead_error_in_pixels(xray, beads=BEADS):
    """The furthest that a bead's shadow is from where the X-ray's camera projects the bead."""
    image = np.asarray(xray.image, float)
    pixels = np.moveaxis(np.indices(image.shape)[::-1], 0, -1)
    errors = []
    for place in np.asarray(xray.require_camera().project(beads)):
        near = np.linalg.norm(pixels - place, axis=-1) < 7
        assert image[near].max() > 0.5 * image.max(), "no bead is near"
        errors.append(np.linalg.norm(image[near] @ pixels[near] / image[near].sum() - place))
    return max(errors)
