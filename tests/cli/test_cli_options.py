"""What the commands do with their options before any work."""

import os
from pathlib import Path

import numpy as np
import pytest
from dicom_files import SHAPE, XA, write, write_ct
from PIL import Image

import jaxfluoro as jf
from jaxfluoro.cli import build_parser, common, main
from jaxfluoro.cli.register import _header_start

PIXELS = np.full(SHAPE, 900, np.uint16)
RT = {"Modality": "RTIMAGE", "RTImageSID": 1500, "RadiationMachineSAD": 1000, "GantryAngle": 0}
RT |= {"ImagePlanePixelSpacing": [1, 1], "PatientPosition": "HFS"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, primary in (("a.dcm", 0), ("b.dcm", 90)):
        angles = {"PositionerPrimaryAngle": primary, "PositionerSecondaryAngle": 0}
        write(tmp_path / name, PIXELS, **XA | angles)
    write(tmp_path / "rt.dcm", PIXELS, **RT)
    return tmp_path


def parsed(command):
    return build_parser().parse_args(command.split())


def refusal(command, capsys):
    assert main(command.split()) == 2
    return capsys.readouterr().err


@pytest.mark.parametrize(
    "options, sources",
    [
        ("a.dcm b.dcm --sod 500", [(0, 500, 0), (-500, 0, 0)]),
        ("a.dcm b.dcm --secondary 0 --sod 500 --sod 600", [(0, 500, 0), (-600, 0, 0)]),
        ("a.dcm b.dcm --primary header --primary -90", [(0, 720, 0), (720, 0, 0)]),
        ("a.dcm rt.dcm --position header --position HFP", [(0, 720, 0), (0, 1000, 0)]),
        ("a.dcm b.dcm --isocenter 0 0 1 --isocenter 0 0 2", [(0, 720, 1), (-720, 0, 2)]),
    ],
)
def test_an_option_is_for_all_xrays_or_for_each(options, sources):
    arguments = parsed(f"track ct {options}")
    for xrays in (common.xrays_from(arguments), [run[0] for run in common.runs_from(arguments)]):
        np.testing.assert_allclose([xray.camera.source for xray in xrays], sources, atol=0.02)


@pytest.mark.parametrize(
    "command, cause",
    [
        ("register ct a.dcm b.dcm --primary 10", "give it once for each"),
        ("register ct a.dcm --sdd 1000 --sdd 1100", "2 times for 1"),
        ("register ct rt.dcm a.dcm --position HFS", "a.dcm: position applies only"),
        ("register ct a.dcm --label-map bones.nii", "only for --labels"),
        ("render ct --label-map bones.nii", "only for --labels"),
        ("learn ct --label-map bones.nii", "takes no --label-map"),
        ("prior ct a.dcm --seed 1", "needs --simulate"),
        ("prior ct a.dcm --simulate --encoding log", "takes no --encoding"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(capsys, command, cause):
    assert cause in refusal(command, capsys)


def test_geometry_that_makes_no_camera_is_refused_where_a_camera_is_optional():
    Image.fromarray(PIXELS).save("a.png")
    assert common.xrays_from(parsed("segment s.npz a.png"))[0].camera is None
    with pytest.raises(ValueError, match=r"\(sod\)"):
        common.xrays_from(parsed("segment s.npz a.png --sdd 1000"))


def test_a_second_value_does_not_replace_the_first(capsys):
    with pytest.raises(SystemExit):
        parsed("render ct --primary 0 --primary 90")
    assert "--primary: give it only once" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options, shift",
    [
        ("rt.dcm --primary 90", (-4.5, -9.5, -14.5)),
        ("rt.dcm --isocenter 1 2 3", (0, 0, 0)),
        ("a.dcm --isocenter 1 2 3", (-3.5, -7.5, -11.5)),
        ("CR.dcm", (-4.5, -9.5, -14.5)),
        ("DX.dcm", (-4.5, -19.5, -14.5)),
        ("DX.dcm --sod 700", (-4.5, -19.5, -14.5)),
    ],
)
def test_the_start_follows_arguments_as_it_does_tags(folder, options, shift):
    for modality in ("CR", "DX"):
        view = {"Modality": modality, "ViewPosition": "AP", "PatientOrientation": ["L", "F"]}
        write(folder / f"{modality}.dcm", PIXELS, **XA | view)
    ready = jf.prepare(jf.Volume(np.ones((10, 20, 30)), np.eye(4), "attenuation"))
    arguments = parsed(f"register ct {options}")
    start = _header_start(arguments, ready, common.xrays_from(arguments)[0])
    np.testing.assert_allclose(start.shift, shift, atol=0.01)


def test_no_slice_of_a_series_is_overwritten(folder, capsys):
    slices = write_ct(folder / "ct", name="deep/{}.dcm")
    Path("soft.dcm").symlink_to(slices[0])
    os.link(slices[1], "hard.dcm")
    Path("linked").symlink_to("ct")
    slices[2].rename("moved.dcm")
    slices[2].symlink_to(folder / "moved.dcm")
    for output in (slices[3], "soft.dcm", "hard.dcm", "linked/deep/5.dcm", "moved.dcm"):
        assert "part of the input ct" in refusal(f"render ct -o {output}", capsys)
    assert "part of the input ct" in refusal(f"learn ct -o {slices[3]}", capsys)
    for _ in range(2):  # A DRR beside the slices is no slice.
        assert main("render ct --shape 8 8 -o ct/drr.dcm".split()) == 0


def test_no_output_replaces_or_joins_the_slices_of_a_tiff_stack(folder, capsys):
    (folder / "stack").mkdir()
    Image.fromarray(PIXELS).save("stack/0.tif")
    for output in ("stack/0.tif", "stack/drr.tif"):
        assert "part of the input" in refusal(f"render stack -o {output}", capsys)
    common.check_outputs(parsed("render stack -o stack/drr.png"), "output")


@pytest.mark.parametrize(
    "name, header, part",
    [
        ("ct.mhd", "NDims = 3\nElementDataFile = my voxels.raw\n", "my voxels.raw"),
        ("ct.mhd", "ElementDataFile = LIST 2D\r\n0.tif\r\n1.tif\r\n", "1.tif"),
        ("ct.mhd", "ElementDataFile = s%03d.tif 1 20 1\n", "s017.tif"),
        ("ct.nhdr", "NRRD0004\ndata file: ./ct.raw.gz\n", "ct.raw.gz"),
        ("ct.nhdr", "NRRD0004\ndatafile: s%d.raw 9 0 -1 2\n", "s4.raw"),
        ("ct.hdr", "", "ct.img"),
        ("ct.img.gz", "", "ct.hdr.gz"),
    ],
)
def test_no_companion_file_is_overwritten(name, header, part):
    Path(name).write_text(header)
    for path in (part, "other.raw"):
        Path(path).write_bytes(b"voxels")
    for inputs in ([name], ["ct.nii", "--label-map", name]):
        arguments = build_parser().parse_args(["render", *inputs, "-o", part])
        with pytest.raises(ValueError, match="would be overwritten"):
            common.check_outputs(arguments, "output")
    common.check_outputs(parsed(f"learn {name} -o other.raw"), "output")
