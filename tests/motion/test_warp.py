import functools

import jax
import numpy as np
import pytest
import SimpleITK as sitk
from runs import FAR, moved
from scipy import ndimage

import jaxfluoro as jf
from jaxfluoro.io.fields import write_field
from jaxfluoro.motion import DisplacementField, displacement_field, warp

HEAD = np.array([0, -20, 70])


@functools.cache
def spine():
    # The first axis is long enough that weights are interpolated between nodes.
    return jf.phantoms.lumbar(spacing=(2.2, 5, 4))


def points_of(grid, shape):
    return moved(np.asarray(grid, float), np.moveaxis(np.indices(shape), 0, -1))


@functools.cache
def hip():
    """On the spine's grid: a femur (2) with its head 6 mm from a socket (3), and another (4)."""
    points = points_of(spine().world_from_voxel, spine().shape) - HEAD
    radius, (x, y, z) = np.linalg.norm(points, axis=-1), np.moveaxis(points, -1, 0)
    femur = (radius < 22) | ((np.hypot(x, y) < 12) & (z < 0))
    socket, other = (radius > 28) & (radius < 45) & (z > 5), np.hypot(x - 130, y) < 12
    return spine().with_labels(
        (2 * femur + 3 * socket + 4 * other).astype(spine().labels.values.dtype)
    )


def turned(degrees, shift=(0, 0, 0), center=HEAD):
    return jf.Pose.from_matrix(FAR) @ jf.Pose.from_euler(degrees, shift, center=center)


def bent():
    upper = turned((4, -4, 4), (1, -1, 1), (0, 0, 17))
    return {2: upper, 3: turned((0, 0, 0)), 4: turned((4, 4, -4), (-1, 1, 1), (0, 0, -17))}


def swung(degrees):
    return {2: turned(degrees), 3: turned((0, 0, 0)), 4: turned((0, 0, 0))}


@pytest.mark.parametrize(
    ("volume", "poses", "holds_rest"),
    [
        (spine, bent, False),
        (hip, lambda: swung((30, 0, 0)), False),
        (hip, lambda: swung((0, 30, 0)), True),
    ],
)
def test_bones_stay_rigid_and_whole_and_tissue_folds_only_in_a_sliding_joint(
    volume, poses, holds_rest
):
    ct, poses, rest = volume(), poses(), turned((0, 0, 0)) if holds_rest else None
    warped, field = warp(ct, poses, rest=rest), displacement_field(ct, poses, rest=rest)
    places = points_of(field.world_from_voxel, warped.shape)
    sources = places + np.asarray(field.values)
    for label, pose in poses.items():
        inside = np.asarray(warped.labels.values) == label
        assert inside.sum() == pytest.approx(
            (np.asarray(ct.labels.values) == label).sum(), rel=0.04
        )
        missed = moved(np.asarray(pose.matrix), sources[inside]) - places[inside]
        assert np.abs(missed).max() < 0.002
    a, b, c = (np.diff(sources, axis=n, append=np.nan)[:-1, :-1, :-1] for n in range(3))
    volumes = (np.cross(a, b) * c).sum(-1) / np.linalg.det(np.asarray(ct.world_from_voxel))
    # The femur's head slides 11 mm in a gap of 6, where a few voxels of the two surfaces fold.
    radii = np.linalg.norm(sources[:-1, :-1, :-1] - HEAD, axis=-1)
    in_joint = (20 < radii) & (radii < 30) & (volume is hip)
    assert volumes[~in_joint].min() > 0
    assert (volumes <= 0).sum() <= 0.02 * in_joint.sum()
    if holds_rest:
        far = sources[..., 0] < -140
        far &= sources[..., 2] > 100
        assert np.abs(moved(FAR, sources[far]) - places[far]).max() < 0.002


def test_one_pose_for_all_moves_the_volume_unchanged():
    warped = warp(spine(), swung((0, 0, 0)))
    corner = np.linalg.solve(warped.world_from_voxel, FAR @ np.asarray(spine().world_from_voxel))
    pads = (np.array(warped.shape) - spine().shape) // 2
    np.testing.assert_allclose(corner, np.eye(4) + np.outer([*pads, 0], [0, 0, 0, 1]), atol=1e-3)
    expected = np.pad(np.asarray(spine().values), pads[:, None], constant_values=-1000)
    np.testing.assert_allclose(np.asarray(warped.values), expected, atol=0.5)
    assert warped.unit == "hu"


def test_the_gradient_under_jit_matches_differences():
    def values(ct, twist):
        poses = bent()
        poses[2] = poses[2].perturb(twist, FAR[:3, 3])
        return warp(ct, poses, rest=turned((0, 0, 0))).values

    ct = jf.Volume(
        ndimage.gaussian_filter(np.asarray(spine().values), 1.5),
        spine().world_from_voxel,
        labels=spine().labels,
    )
    step = np.array([2, -1, 1, 50, 100, -50], np.float32) / 1000
    change = (np.asarray(values(ct, step)) - np.asarray(values(ct, -step))) / 2
    gradient = jax.jit(jax.grad(lambda twist, ct, change: (values(ct, twist) * change).sum()))
    found = np.asarray(gradient(0 * step, ct, change)) @ step
    assert found == pytest.approx((change**2).sum(), rel=0.03)


@pytest.mark.parametrize("suffix", [".nrrd", ".NII.gz", ".h5"])
def test_itk_resamples_as_warp_does(tmp_path, suffix):
    ct, path = spine(), tmp_path / f"field{suffix}"
    whole, part = displacement_field(ct, bent()), np.s_[:, :, :40]
    values = jax.device_put(np.asarray(whole.values)[part])
    write_field(path, DisplacementField(values, whole.world_from_voxel, whole.base))
    path = path.rename(tmp_path / path.name.lower())
    jf.io.write_volume(tmp_path / "ct.nii", ct)
    jf.io.write_volume(tmp_path / "warped.nii", warp(ct, bent()))
    if suffix == ".h5":
        transform = sitk.ReadTransform(path)
    else:
        transform = sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64))
    warped = sitk.ReadImage(tmp_path / "warped.nii")[part]
    found = sitk.Resample(
        sitk.ReadImage(tmp_path / "ct.nii"), warped, transform, sitk.sitkLinear, -1000
    )
    # ITK ends a volume sharply, where warp fades to air over one voxel.
    inner = np.s_[12:]
    np.testing.assert_allclose(
        sitk.GetArrayFromImage(found)[inner], sitk.GetArrayFromImage(warped)[inner], atol=1
    )


def test_mistakes_are_named(tmp_path):
    pose = turned((0, 0, 0))
    for poses, words in [
        ({}, "one or more labels"),
        ({0: pose}, "one or more labels"),
        ({2: pose, 3: pose, 77: pose}, r"labels \[77\]"),
        (swung((0, 0, 0)) | {2: turned((0, 0, 0), (1e5, 1e5, 1e5))}, "past the limit"),
    ]:
        with pytest.raises(ValueError, match=words):
            warp(spine(), poses)
    with pytest.raises(ValueError, match="no label map"):
        warp(spine().with_labels(None), bent())
    with pytest.raises(ValueError, match=r"written as \.nrrd"):
        write_field(tmp_path / "field.txt", displacement_field(spine(), bent()))
