import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from dicom_files import CT, DEPTHS, bead_error_in_voxels, ct_slices, item, write, write_ct
from pydicom import uid

import jaxfluoro as jf

COS, SIN = np.cos(np.radians(20)), np.sin(np.radians(20))
VARIANTS = {
    "plain": {},
    "descending": {"depths": DEPTHS[::-1]},
    "prone": {"axes": ((-1, 0, 0), (0, -1, 0)), "PatientPosition": "HFP"},
    "feet first": {"axes": ((-1, 0, 0), (0, 1, 0)), "PatientPosition": "FFS"},
    "tilted": {"axes": ((1, 0, 0), (0, COS, -SIN)), "GantryDetectorTilt": 20},
    "tilted, other sign": {"axes": ((1, 0, 0), (0, COS, -SIN)), "GantryDetectorTilt": -20},
    "uneven": {"depths": np.append(np.arange(-21, 0, 1.0), np.arange(0, 21, 1.5))},
    "rescale per slice": {"rescale": lambda k: (0.5 + k % 3 / 4, -1000 - 50 * (k % 2))},
    "run-length": {"syntax": uid.RLELossless},
    "deflated": {"syntax": uid.DeflatedExplicitVRLittleEndian},
    "no preamble or extension": {"bare": True, "name": "IM{}"},
    "nested": {"name": "a/{0}/b/{0}.IMA"},
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("variant", VARIANTS)
def test_beads_land_where_they_were(tmp_path, variant):
    write_ct(tmp_path, **VARIANTS[variant])
    volume = jf.read_volume(tmp_path)
    assert volume.unit == "hu" and abs(volume.values.min() + 1000) <= 0.5
    assert bead_error_in_voxels(volume) < 0.1


def test_enhanced_multi_frame(tmp_path):
    slices = list(ct_slices(np.random.default_rng(0).permutation(DEPTHS)))
    geometry, shifts = slices[0][1], 1000 + 10 * np.arange(len(slices))
    shared = item(
        PlaneOrientationSequence=[
            item(ImageOrientationPatient=geometry["ImageOrientationPatient"].tolist())
        ],
        PixelMeasuresSequence=[item(PixelSpacing=geometry["PixelSpacing"].tolist())],
    )
    frames = [
        item(
            PlanePositionSequence=[
                item(ImagePositionPatient=tags["ImagePositionPatient"].tolist())
            ],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-int(shift))],
        )
        for (_, tags), shift in zip(slices, shifts, strict=True)
    ]
    stored = np.rint([hu for hu, _ in slices] + shifts[:, None, None]).astype(np.uint16)
    groups = {
        "SharedFunctionalGroupsSequence": [shared],
        "PerFrameFunctionalGroupsSequence": frames,
    }
    volume = jf.read_volume(write(tmp_path / "ct", stored, **CT, **groups))
    assert volume.values.min() == -1000 and bead_error_in_voxels(volume) < 0.1


def test_strays_scouts_reports_and_copies_are_skipped(tmp_path):
    paths = write_ct(tmp_path / "ct")
    clean = jf.read_volume(tmp_path)
    shutil.copytree(tmp_path / "ct", tmp_path / "copy")
    write_ct(
        tmp_path / "scout", [0, 9], SeriesNumber=1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]
    )
    write_ct(tmp_path / "key", [0], axes=((1, 0, 0), (0, 0, -1)))
    report = pydicom.dcmread(paths[0])
    del report.PixelData
    report.SOPClassUID = report.file_meta.MediaStorageSOPClassUID = uid.BasicTextSRStorage
    report.save_as(tmp_path / "report")
    for name, content in (("README.txt", b"hello"), ("empty", b""), ("._1.dcm", b"\0\5\26\7")):
        (tmp_path / name).write_bytes(content)
    (tmp_path / "INDEX").write_bytes(b"\2\0" + np.random.default_rng(0).bytes(500))
    np.testing.assert_array_equal(jf.read_volume(tmp_path).values, clean.values)


def test_several_series_are_listed_and_can_be_chosen(tmp_path):
    write_ct(tmp_path / "a", SeriesDescription="thin")
    write_ct(tmp_path / "b", DEPTHS[::2], SeriesNumber=5, SeriesInstanceUID="2.25.8")
    with pytest.raises(
        ValueError, match=r"2 volumes: series 2 .*thin.*series 5 .*14 slices.*series="
    ):
        jf.read_volume(tmp_path)
    assert jf.read_volume(tmp_path, series=5).shape[2] == 14
    assert jf.read_volume(tmp_path, series="2.25.7").shape[2] == 28
    with pytest.raises(ValueError, match="no one series 9"):
        jf.read_volume(tmp_path, series=9)


def test_phases_of_one_series_are_not_taken_for_duplicates(tmp_path):
    def brighten(stored):
        stored += 40

    write_ct(tmp_path / "a", AcquisitionNumber=1)
    write_ct(tmp_path / "b", AcquisitionNumber=2, edit=brighten)
    with pytest.raises(ValueError, match="series 2:1 .*series 2:2"):
        jf.read_volume(tmp_path)
    assert jf.read_volume(tmp_path, series="2:2").values.min() == -960
    write_ct(tmp_path / "b", AcquisitionNumber=1, edit=brighten)
    with pytest.raises(ValueError, match="several different slices at each position"):
        jf.read_volume(tmp_path)


def write_levels(folder, depths, hu, **tags):
    """Slices of air that hold a block of one value."""

    def fill(stored):
        stored[:], stored[9:20, 9:20] = 24, hu + 1024

    write_ct(folder, np.array(depths, float), edit=fill, **tags)


@pytest.mark.parametrize(
    "depths",
    [np.arange(1, 20, 2), np.arange(0.7, 20, 2), [6, 8, 10], [14, 16, 18, 20, 22], [7, 8, 9]],
    ids=["halfway", "offset", "within", "past the end", "finer"],
)
@pytest.mark.parametrize("tag", ["AcquisitionNumber", "AcquisitionTime"])
def test_acquisitions_that_overlap_are_separate_volumes(tmp_path, depths, tag):
    write_levels(tmp_path / "a", range(0, 20, 2), 100, **{tag: "101010"})
    write_levels(tmp_path / "b", depths, 300, **{tag: "101112"})
    with pytest.raises(ValueError, match="2 volumes.*series="):
        jf.read_volume(tmp_path)
    assert jf.read_volume(tmp_path, series="2:1").values[10, 10].tolist() == [100] * 10
    assert jf.read_volume(tmp_path, series="2:2").values[10, 10].tolist() == [300] * len(depths)


@pytest.mark.parametrize("depths", [np.arange(0.7, 20, 2), [6, 8, 10]], ids=["offset", "within"])
def test_an_overlap_that_no_tag_explains_is_refused(tmp_path, depths):
    write_levels(tmp_path / "a", range(0, 20, 2), 100)
    write_levels(tmp_path / "b", depths, 300)
    with pytest.raises(ValueError, match="no tag tells them apart"):
        jf.read_volume(tmp_path)


def test_acquisitions_that_follow_each_other_are_one_volume(tmp_path):
    for index, (number, depths) in enumerate(
        [(1, [0, 2, 4]), (2, [6, 8]), (1, [10, 12]), (3, [12, 14, 16]), (4, [18]), (5, [20])]
    ):
        write_levels(tmp_path / str(index), depths, 100 * number, AcquisitionNumber=number)
    column = jf.read_volume(tmp_path).values[10, 10] / 100
    assert column.tolist() == [1, 1, 1, 2, 2, 1, 1, 3, 3, 4, 5]


@pytest.mark.parametrize(
    "tags",
    [
        *({"RescaleType": kind} for kind in ("Z_EFF", "EDW", "MGML")),
        {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "ELECTRON_DENSITY"]},
    ],
)
def test_other_quantities_are_not_taken_for_hu(tmp_path, tags):
    write_levels(tmp_path / "a", [0, 2], 100)
    write_levels(tmp_path / "b", [4, 6], 100, **tags)
    with pytest.raises(ValueError, match="no X-ray unit.*unit="):
        jf.read_volume(tmp_path)
    for kind in ("HU", "Hounsfield units", "US"):
        write_levels(tmp_path / "b", [4, 6], 100, RescaleType=kind)
        assert jf.read_volume(tmp_path).unit == "hu"


def test_a_masked_bone_does_not_lie_in_water(tmp_path):
    def cut_out(stored):
        stored[:], stored[9:20, 9:20], stored[12:16, 12:16] = 1024, 1624, 1024 + marrow

    marrow = -60
    write_ct(tmp_path, DEPTHS[:3], edit=cut_out)
    with pytest.raises(ValueError, match="background of 0.*unit="):
        jf.read_volume(tmp_path)
    marrow = 60
    write_ct(tmp_path, DEPTHS[:3], edit=cut_out)
    assert jf.attenuation(jf.read_volume(tmp_path)).values[0].max() == 0


@pytest.mark.parametrize("lost", [[1], [26], [24, 26]])
def test_a_missing_slice_is_reported(tmp_path, lost):
    write_ct(tmp_path, np.delete(DEPTHS, lost))
    with pytest.warns(UserWarning, match="missing slices were interpolated: 1 between"):
        volume = jf.read_volume(tmp_path)
    assert volume.shape[2] == len(DEPTHS) and bead_error_in_voxels(volume) < 0.1


def test_a_wide_hole_is_refused(tmp_path):
    write_ct(tmp_path, np.delete(DEPTHS, range(8, 18)))
    with pytest.raises(ValueError, match="slices are missing.*10 between"):
        jf.read_volume(tmp_path)


def test_padding_is_air_but_a_tag_that_names_tissue_is_not_believed(tmp_path):
    def pad(stored):
        stored[:3], stored[5, 5] = 3000, 1024

    write_ct(tmp_path, edit=pad, PixelPaddingValue=3000)
    assert (jf.read_volume(tmp_path).values[:, :3] <= -1000).all()
    write_ct(tmp_path, edit=pad, PixelPaddingValue=1024)
    assert (jf.read_volume(tmp_path).values[5, 5] == 0).all()


@pytest.mark.parametrize("keep", [140, 200, 500, -100])
def test_a_truncated_slice_is_named(tmp_path, keep):
    path = write_ct(tmp_path)[0]
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(ValueError, match=f"{path.name}: .*truncated"):
        jf.read_volume(tmp_path)


def test_what_is_no_ct_is_refused(tmp_path):
    with pytest.raises(ValueError, match="no DICOM volume"):
        jf.read_volume(tmp_path)
    path = write_ct(tmp_path, Modality="MR")[0]
    with pytest.raises(ValueError, match="MR, which has no X-ray unit"):
        jf.read_volume(tmp_path)
    with pytest.raises(ValueError, match="give its folder"):
        jf.read_volume(path)
    write_ct(tmp_path, Rows=60000, Columns=60000)
    with pytest.raises(ValueError, match="claims 60000 x 60000"):
        jf.read_volume(tmp_path)


@pytest.mark.parametrize("name", ["ct_prone", "ct_jpeg2000", "ct_tilted"])
def test_real_slices_lie_where_simpleitk_puts_each_alone(data, name):
    volume = jf.read_volume(data / "dicom" / name)
    voxel_from_world = np.linalg.inv(np.asarray(volume.world_from_voxel, float))
    assert volume.unit == "hu"
    for path in (data / "dicom" / name).iterdir():
        image = sitk.ReadImage(path)
        i, j, k, _ = voxel_from_world @ (*image.TransformIndexToPhysicalPoint((500, 400, 0)), 1)
        np.testing.assert_allclose((i, j), (500, 400), atol=0.01)
        ours, theirs = volume.values[:, :, round(k)].T, sitk.GetArrayFromImage(image)[0]
        difference = np.abs(np.maximum(ours, -1000) - np.maximum(theirs, -1000)).mean()
        # The tilted series is resampled, so its slices fall between the new ones.
        assert difference <= (8 if name == "ct_tilted" else 0)
