import contextlib
import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

import jaxfluoro as jf
from jaxfluoro import phantoms

CT = phantoms.lumbar(8)
HU = np.asarray(CT.values)
BONE = np.asarray(CT.labels.values) > 0


def itk_image(values=HU):
    image = sitk.GetImageFromArray(values.T)
    image.SetSpacing((1.0, 2.0, 3.0))
    image.SetOrigin((10.0, -20.0, 30.0))
    image.SetDirection(sitk.Euler3DTransform((0, 0, 0), 0.3, -0.5, 2.0).GetMatrix())
    return image


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha", ".mhd"])
def test_voxels_lie_where_itk_put_them(tmp_path, suffix):
    image, path = itk_image(), tmp_path / f"ct{suffix}"
    sitk.WriteImage(image, path)
    volume = jf.read_volume(path, labels=None)
    np.testing.assert_array_equal(volume.values, HU)
    place = np.asarray(volume.world_from_voxel) @ (3, 5, 7, 1)
    np.testing.assert_allclose(place[:3], image.TransformIndexToPhysicalPoint((3, 5, 7)), atol=1e-4)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha", ".tif"])
@pytest.mark.parametrize("keep", [100, -3000])
def test_truncated_files_are_refused(tmp_path, suffix, keep):
    path = tmp_path / f"ct{suffix}"
    sitk.WriteImage(itk_image(), path)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(ValueError, match="ct.*truncated"):
        jf.read_volume(path, spacing=1 if suffix == ".tif" else None)


def test_nifti_keeps_shear_unit_and_labels(tmp_path):
    matrix = np.array([[2, 0, 0, 5], [0, 2, 0, 6], [0, 0.7, 3, 7], [0, 0, 0, 1]])
    jf.io.write_volume(tmp_path / "a.nii.gz", jf.Volume(HU + 1000, matrix, "attenuation"))
    sitk.WriteImage(itk_image(BONE.astype(np.uint8)), tmp_path / "labels.nrrd")
    volume = jf.read_volume(tmp_path / "a.nii.gz", labels=tmp_path / "labels.nrrd")
    np.testing.assert_allclose(volume.world_from_voxel, matrix, atol=1e-6)
    np.testing.assert_array_equal(volume.labels.values, BONE)
    assert volume.unit == "attenuation"


def test_stacks_and_arrays_take_a_spacing(tmp_path):
    pages = [Image.fromarray(page) for page in HU.T]
    pages[0].save(tmp_path / "stack.tif", save_all=True, append_images=pages[1:])
    (tmp_path / "slices").mkdir()
    for index, page in enumerate(pages):
        page.save(tmp_path / "slices" / f"slice{index}.tif")
    np.save(tmp_path / "ct.npy", HU)
    for source in (tmp_path / "stack.tif", tmp_path / "slices", tmp_path / "ct.npy", HU):
        volume = jf.read_volume(source, spacing=(1, 2, 3))
        np.testing.assert_array_equal(volume.values, HU)
        np.testing.assert_array_equal(volume.spacing, (1, 2, 3))
        with pytest.raises(ValueError, match="spacing="):
            jf.read_volume(source)


UNITS = {
    "HU": (HU, "hu"),
    "HU with padding": (np.where(HU == -1000, -3024, HU), "hu"),
    "a crop without air": (HU[14:27, 12:25, 8:24], "hu"),
    "bone in air": (np.where(BONE, HU, -1024), "hu"),
    "bone on zero": (np.where(BONE, np.maximum(HU, 0), 0), "attenuation"),
    "an angiogram": (np.asarray(phantoms.vessels(4).values) * 5000, "attenuation"),
    "per mm": (np.asarray(jf.attenuation(CT).values), "attenuation"),
    "HU + 1024": (HU + 1024, None),
    "HU + 1024 with padding": (np.where(HU == -1000, -2000, HU + 1024), None),
    "HU + 1000 in much air": (np.pad(HU + 1000, 20), None),
    "lung on zero": (np.where(BONE, -850, 0), None),
    "a closely cropped bone on zero": (np.pad(np.resize([-60, 300, 700], (30, 30, 30)), 1), None),
    "a window in 8 bits": (np.clip(HU / 4 + 100, 10, 255).astype(np.uint8), None),
    "z-scores": ((HU - HU.mean()) / HU.std(), None),
}


@pytest.mark.parametrize("name", UNITS)
def test_units_are_told_or_asked_for(name):
    values, unit = UNITS[name]
    if unit:
        assert jf.read_volume(values, spacing=1).unit == unit
    else:
        with pytest.raises(ValueError, match="unit is unclear.*unit='hu'"):
            jf.read_volume(values, spacing=1)


def test_a_stated_offset_is_taken_off():
    volume = jf.read_volume(HU + 1024, spacing=1, unit="hu+1024")
    np.testing.assert_allclose(volume.values, HU, atol=1e-3)
    assert volume.unit == "hu"


def test_bad_volumes(tmp_path):
    path = tmp_path / "bad.nii.gz"
    nibabel.save(nibabel.Nifti1Image(np.where(BONE, np.nan, HU), np.eye(4)), path)
    for unit in (None, "hu"):
        with pytest.raises(ValueError, match="bad.nii.gz: .*NaN"):
            jf.read_volume(path, unit=unit)
    image = nibabel.Nifti1Image(HU, None)
    image.header.set_sform(np.diag([1, 1, 0, 1]), 1)
    nibabel.save(image, path)
    with pytest.raises(ValueError, match="singular"):
        jf.read_volume(path)
    for shape, cause in (((30000,) * 3, "past the limit"), ((9, 9, 9, 2), "three dimensions")):
        image.header.set_data_shape(shape)
        path.write_bytes(gzip.compress(image.header.binaryblock + bytes(100)))
        with pytest.raises(ValueError, match=cause):
            jf.read_volume(path)
    with pytest.raises(FileNotFoundError):
        jf.read_volume(tmp_path / "absent.nii")


SMALL = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6)


def moved(matrix, shift):
    return matrix + np.outer((*shift, 0), (0, 0, 0, 1))


QFORM = moved(np.diag([0.5, 0.5, 2, 1]), (3, 4, 5))
TILTED = QFORM + np.outer((0, 0.6, 0, 0), (0, 0, 1, 0))


def two_forms(path, sform, code, qform=QFORM):
    image = nibabel.Nifti1Image(SMALL, None)
    image.set_qform(qform, 1)
    image.set_sform(sform, code)
    nibabel.save(image, path)
    return path


@pytest.mark.parametrize("code", [1, 2, 4])
@pytest.mark.parametrize(
    "sform",
    [
        moved(QFORM, (0, 9, 0)),
        QFORM * (1, 1, 1.5, 1),
        moved(QFORM * (-1, 1, 1, 1), (9, 0, 0)),
        moved(TILTED, (9,) * 3),
    ],
    ids=["shifted", "stretched", "mirrored", "sheared elsewhere"],
)
def test_forms_that_disagree_are_chosen_as_in_itk(tmp_path, sform, code):
    path = two_forms(tmp_path / "a.nii", sform, code)
    with pytest.warns(UserWarning, match="disagree.*form="):
        matrix = jf.read_volume(path, unit="hu").world_from_voxel
    place = sitk.ReadImage(path).TransformIndexToPhysicalPoint((3, 4, 5))
    np.testing.assert_allclose((np.asarray(matrix) @ (3, 4, 5, 1))[:3], place, atol=1e-4)
    for form, ras in (("sform", sform), ("qform", QFORM)):
        volume = jf.read_volume(path, unit="hu", form=form, labels=path)
        for grid in (volume, volume.labels):
            np.testing.assert_allclose(grid.world_from_voxel, np.diag([-1, -1, 1, 1]) @ ras)


def test_forms_that_differ_only_in_left_and_right_are_refused(tmp_path):
    with pytest.raises(ValueError, match="direction of an axis.*form='sform'"):
        jf.read_volume(two_forms(tmp_path / "a.nii", QFORM * (-1, 1, 1, 1), 2))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("qform", [TILTED, QFORM], ids=["nearest", "upright"])
def test_a_sform_keeps_the_shear_that_its_qform_cannot_hold(tmp_path, qform):
    volume = jf.read_volume(two_forms(tmp_path / "a.nii", TILTED, 2, qform), unit="hu")
    np.testing.assert_allclose(volume.world_from_voxel, np.diag([-1, -1, 1, 1]) @ TILTED)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("skew", [0, -0.2])
def test_a_written_tilted_volume_is_in_place_in_itk_and_reads_back_exactly(tmp_path, axes, skew):
    turn = np.asarray(jf.Pose.from_euler((20, 0, 70), (1, 2, 3)).matrix)
    matrix = (turn @ (TILTED + np.outer((skew, 0, 0, 0), (0, 1, 1, 0))))[:, [*axes, 3]]
    volume, path = jf.Volume(SMALL, matrix), tmp_path / "a.nii.gz"
    jf.io.write_volume(path, volume)
    back, image = jf.read_volume(path), sitk.ReadImage(path)
    np.testing.assert_array_equal(back.values, SMALL)
    np.testing.assert_array_equal(back.world_from_voxel, volume.world_from_voxel)
    for index in np.ndindex(SMALL.shape):
        exact = image.TransformPhysicalPointToContinuousIndex((matrix @ (*index, 1))[:3])
        assert image[np.rint(exact).astype(int).tolist()] == SMALL[index]
    # Once another program has moved the grid, the note about the shear no longer holds.
    image = nibabel.load(path)
    elsewhere = moved(image.affine, (0, 0, 7))
    nibabel.save(nibabel.Nifti1Image(image.get_fdata(), elsewhere, image.header), path)
    assert jf.read_volume(path).world_from_voxel[2, 3] == pytest.approx(elsewhere[2, 3])


def nrrd(path, fields, values=SMALL):
    sizes = " ".join(map(str, values.shape))
    header = f"NRRD0004\ntype: short\ndimension: {values.ndim}\nsizes: {sizes}\nendian: big\n"
    data = values.astype(">i2").tobytes("F")
    path.write_bytes(f"{header}encoding: raw\n{fields}\n\n".encode() + data)
    return path


SPACE = "space: LPS\nspace origin: (1,2,3)\nspace directions: {} (2,0,0) (0,3,0) (0,0,4)"


@pytest.mark.parametrize(
    "fields, diagonal, origin",
    [
        (SPACE.format("") + '\nspace units: "cm" "cm" "cm"', (20, 30, 40), (10, 20, 30)),
        (
            SPACE.format("") + '\nspace units: "microns" "um" "m"',
            (2e-3, 3e-3, 4e3),
            (1e-3, 2e-3, 3e3),
        ),
        ('spacings: 2 3 4\nunits: "mm" "mm" "cm"', (2, 3, 40), (0, 0, 0)),
    ],
)
def test_nrrd_units_become_mm(tmp_path, fields, diagonal, origin):
    volume = jf.read_volume(nrrd(tmp_path / "a.nrrd", fields), unit="hu")
    np.testing.assert_allclose(volume.world_from_voxel, moved(np.diag([*diagonal, 1]), origin))
    np.testing.assert_array_equal(volume.values, SMALL)
    with pytest.raises(ValueError, match="'parsec' is not a known unit"):
        jf.read_volume(nrrd(tmp_path / "a.nrrd", 'spacings: 2 3 4\nunits: "parsec" "m" "m"'))


def test_a_header_without_a_voxel_size_needs_one(tmp_path):
    meta = "NDims = 3\nDimSize = 4 5 6\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    (tmp_path / "a.mha").write_bytes(
        meta.replace("DimS", "Offset = 7 0 0\nDimS").encode() + SMALL.tobytes("F")
    )
    data = bytearray(nibabel.Nifti1Image(SMALL, None).to_bytes())
    data[80:92] = bytes(12)  # pixdim[1:4]
    (tmp_path / "a.nii").write_bytes(data)
    nrrd(tmp_path / "a.nrrd", "content: CT")
    nrrd(tmp_path / "b.nrrd", "spacings: 1 1 nan")
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="pass spacing="):
            jf.read_volume(path, unit="hu")
        volume = jf.read_volume(path, unit="hu", spacing=(1, 2, 3))
        np.testing.assert_array_equal(volume.values, SMALL)
        expected = moved(np.diag([1, 2, 3, 1]), (7 * (path.suffix == ".mha"), 0, 0))
        np.testing.assert_array_equal(volume.world_from_voxel, expected)


def segmentation(path, *segments):
    """Each segment is a name, a layer, a value, and the range of slices that it fills."""
    layers, fields = np.zeros((2, *SMALL.shape)), SPACE.format("none")
    fields += "\nkinds: list domain domain domain"
    for index, (name, layer, value, (first, last)) in enumerate(segments):
        layers[layer, ..., first:last] = value
        for key, entry in (("Name", name), ("Layer", layer), ("LabelValue", value)):
            fields += f"\nSegment{index}_{key}:={entry}"
    return nrrd(path, fields, layers)


def test_the_layers_of_a_segmentation_become_one_map(tmp_path):
    path = tmp_path / "a.seg.nrrd"

    def column(**options):
        return jf.io.read_labels(path, **options).values[1, 2].tolist()

    segmentation(path, ("L3", 0, 29, (0, 2)), ("L4", 1, 28, (3, 5)))
    assert column() == [29, 29, 0, 28, 28, 0]
    matrix = jf.read_volume(HU, spacing=1, labels=path).labels.world_from_voxel
    np.testing.assert_array_equal(matrix, moved(np.diag([2, 3, 4, 1]), (1, 2, 3)))
    segmentation(path, ("L3", 0, 1, (0, 2)), ("L4", 0, 2, (3, 5)), ("screw", 1, 1, (1, 4)))
    with pytest.warns(UserWarning, match="cover parts of.*segments=.*'screw' .3"):
        assert column() == [1, 3, 3, 3, 2, 0]
    assert column(segments=["screw", "L4"]) == [0, 3, 3, 2, 2, 0]
    with pytest.raises(ValueError, match="no segment .'L5'"):
        column(segments=["L5"])
    segmentation(path, ("L3", 0, 1, (1, 3)), ("spine", 1, 1, (0, 5)))
    with pytest.raises(ValueError, match="'L3' is wholly covered.*segments="):
        column()
    assert column(segments=["spine", "L3"]) == [2, 1, 1, 2, 2, 0]


def test_big_endian_labels(tmp_path):
    header = nibabel.Nifti1Header(endianness=">")
    for dtype in (">i2", ">u4", ">f4"):
        header.set_data_dtype(dtype)
        nibabel.save(nibabel.Nifti1Image(SMALL, np.eye(4), header), tmp_path / "a.nii")
        np.testing.assert_array_equal(jf.io.read_labels(tmp_path / "a.nii").values, SMALL)
    np.testing.assert_array_equal(jf.Labels(SMALL.astype(">i8"), np.eye(4)).values, SMALL)
    with pytest.raises(ValueError, match="smaller than 2.31"):
        jf.Labels(SMALL.astype(np.int64) << 31, np.eye(4))


def write_page_by_page(path, pages):
    for page in pages:
        tifffile.imwrite(path, page, append=True)


def write_lzw(path, pages):
    first, *others = map(Image.fromarray, pages)
    first.save(path, save_all=True, append_images=others, compression="tiff_lzw")


STACKS = {
    "one directory": {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}},
    "big-endian": {"imagej": True, "byteorder": ">"},
    "deflated": {"compression": "zlib"},
    "BigTIFF": {"bigtiff": True},
    "OME": {"ome": True, "metadata": {"axes": "ZYX"}},
    "page by page": write_page_by_page,
    "LZW": write_lzw,
}


@pytest.mark.parametrize("name", STACKS)
def test_tiff_stacks_are_read_whole_or_not_at_all(tmp_path, name):
    path, pages, how = tmp_path / "a.tif", SMALL.T.astype(np.uint16), STACKS[name]
    how(path, pages) if callable(how) else tifffile.imwrite(
        path, pages, photometric="minisblack", **how
    )
    np.testing.assert_array_equal(jf.io.read_labels(path, spacing=1).values, SMALL)
    whole = path.read_bytes()
    for length in range(1, len(whole), 29):
        path.write_bytes(whole[:length])
        with contextlib.suppress(ValueError):
            np.testing.assert_array_equal(jf.io.read_labels(path, spacing=1).values, SMALL)


def test_a_hyperstack_is_several_volumes(tmp_path):
    path, channels = tmp_path / "a.tif", np.stack([SMALL.T, SMALL.T + 500], 1).astype(np.uint16)
    metadata = {"axes": "ZCYX", "unit": "um", "spacing": 300}
    tifffile.imwrite(path, channels, imagej=True, resolution=(1 / 50, 1 / 80), metadata=metadata)
    for series in (None, 3):
        with pytest.raises(ValueError, match="2 volumes.*series=1 to 2"):
            jf.read_volume(path, series=series)
    volume = jf.read_volume(path, unit="hu", series="2")
    np.testing.assert_array_equal(volume.values, SMALL + 500)
    np.testing.assert_allclose(volume.spacing, (0.05, 0.08, 0.3), rtol=1e-6)
    assert jf.read_volume(path, unit="hu", series=1, spacing=2).spacing[0] == 2


def test_options_that_cannot_apply_are_refused(tmp_path):
    for name in ("a.nii", "a.nrrd", "a.mha", "a.tif"):
        sitk.WriteImage(itk_image(SMALL), tmp_path / name)
    np.save(tmp_path / "a.npy", SMALL)
    for path in tmp_path.iterdir():
        needed = {"spacing": 1} if path.suffix in (".tif", ".npy") else {}
        for name, value in {"series": 1, "form": "qform", "segments": ["a"], "spacing": 1}.items():
            if name not in needed and (name, path.suffix) != ("form", ".nii"):
                with pytest.raises(ValueError, match=f"{path.name}: .*{name}="):
                    jf.io.read_labels(path, **needed, **{name: value})
    for source in (tmp_path / "a.nii", SMALL):
        with pytest.raises(ValueError, match="series= is for DICOM"):
            jf.read_volume(source, series=2)
    nibabel.save(nibabel.Nifti1Image(SMALL, np.eye(4)), tmp_path / "a.nii")
    with pytest.raises(ValueError, match="set in the file; 'qform' is not"):
        jf.read_volume(tmp_path / "a.nii", form="qform")


@pytest.mark.parametrize(
    "name, unit", [("lumbar_ct", "hu"), ("chest_ct", "hu"), ("vessels", "attenuation")]
)
def test_real_volumes(data, name, unit):
    volume, image = (read(data / f"{name}.nii.gz") for read in (jf.read_volume, sitk.ReadImage))
    middle = image.TransformContinuousIndexToPhysicalPoint((np.array(volume.shape) - 1) / 2)
    np.testing.assert_allclose(volume.center, middle, atol=1e-3)
    assert volume.unit == unit
