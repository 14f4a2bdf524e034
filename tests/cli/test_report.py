"""The HTML report. Stand-ins take the solvers' place."""

import base64
import io
import re
from html.parser import HTMLParser
from pathlib import Path

import jax
import numpy as np
import pytest
import tifffile
from dicom_files import SHAPE, XA, write
from PIL import Image

import jaxfluoro as jf
from jaxfluoro.cli import main
from jaxfluoro.plot.report.pictures import without_margins
from jaxfluoro.registration.result import History

CAMERA = jf.Camera.carm(sdd=1000, sod=700, shape=SHAPE, spacing=1)
BOX = jf.Volume(np.ones((10, 10, 10)), np.eye(4), "attenuation")
HOSTILE = '</script><img/src="//x"/onerror=alert(1)>{{7*7}}$\\nope{$'


def result(cameras, status=0, score=0.9):
    """The pivot's standard error is 0.1 mm along x and z, and 1 mm along y."""
    pose, zero = np.eye(4, dtype="f4"), np.int32(0)
    covariance = np.diag(np.float32([0, 0, 0, 0.01, 1, 0.01]))
    return jf.Result(
        pose=jf.Pose(jax.device_put(pose)),
        status=jax.device_put(np.int32(status)),
        score=jax.device_put(np.float32(score)),
        covariance=jax.device_put(covariance),
        center=jax.device_put(np.zeros(3, "f4")),
        history=History(
            jf.Pose(jax.device_put(pose[None])),
            *jax.device_put((np.zeros(1, "f4"), zero[None], zero)),
        ),
        alternatives=jf.Pose(jax.device_put(pose[None])),
        alternative_scores=jax.device_put(np.zeros(1, "f4")),
        cameras=tuple(cameras),
        view_covariances=jax.device_put(np.stack([covariance] * len(cameras))),
    )


def stacked(results, indices):
    return jax.tree.map(lambda *leaves: jax.device_put(np.stack(leaves)[indices]), *results)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.source = [], [], Path(path).read_text()
        self.feed(self.source)
        self.words = re.sub(r'data:image/jpeg;base64,[^"]*', "", self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def values(self, tag, name):
        return [own[name] for kind, own in self.tags if kind == tag and name in own]

    def pictures(self):
        files = (base64.b64decode(url.split(",")[1]) for url in self.values("img", "src"))
        return [np.asarray(Image.open(io.BytesIO(file))) for file in files]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = np.arange(900, 900 + np.prod(SHAPE), dtype=np.uint16).reshape(SHAPE)
    write(tmp_path / "Secret.dcm", pixels, **XA, PatientName="Secret^Name")
    jf.io.write_volume("Secret.nii", BOX)


def test_register_reports_a_failure_in_three_styles_and_names_no_patient(monkeypatch):
    monkeypatch.setattr("jaxfluoro.cli.register._register", lambda *_: result([CAMERA], 2, 0.31))
    Path("plan.csv").write_text("label,x,y,z\nSecret,1,2,3\n")
    drawn = []
    monkeypatch.setattr(
        "jaxfluoro.plot.report.pictures.draw_plan", lambda _, plan, *__, ax: drawn.extend(plan)
    )
    assert main("register Secret.nii Secret.dcm --plan plan.csv --report Secret.html".split()) == 1
    page = Page("Secret.html")
    assert "Secret" not in page.words and drawn == ["1"] * 3
    assert {"AMBIGUOUS", "0.31", "unknown, because the pose is not ok"} <= set(page.texts)
    assert "such as the next vertebra" in page.words and not page.values("svg", "role")
    assert page.values("img", "class") == ["edges", "checkerboard", "difference"]
    assert len({picture.tobytes() for picture in page.pictures()}) == 3


def test_bodies_keeps_a_hostile_name_as_text_and_draws_the_predicted_error(monkeypatch):
    found = {HOSTILE: result([CAMERA]), "other": result([CAMERA], 1)}
    monkeypatch.setattr("jaxfluoro.cli.bodies.register_bodies", lambda *_, **__: found)
    # The command line cannot take a name with an equals sign, but the results' keys are shown.
    monkeypatch.setattr("jaxfluoro.cli.bodies.volumes_from", lambda *_: dict.fromkeys(found, BOX))
    assert main("bodies Secret.dcm --body a=Secret.nii --report r.html".split()) == 1
    page = Page("r.html")
    assert HOSTILE in page.texts and "1 of 2 poses are ok" in page.words
    assert "0.14 mm across the beam and 1.0 mm along it" in page.texts
    assert "script" not in dict(page.tags) and not re.search(r"href=|url\(|https?:", page.words)
    assert all(url.startswith("data:") for url in page.values("img", "src"))
    # The chart reaches to 5 mm at 100 units, and a 95% ellipse to 2.448 standard errors.
    assert "along the beam, ±5 mm" in page.texts
    outline = np.array(re.findall(r"([-.\d]+),([-.\d]+)", page.values("path", "d")[-1]), float)
    np.testing.assert_allclose(np.abs(outline).max(0) / 20, (0.2448, 2.448), rtol=0.02)


def test_track_shows_the_right_frames_and_not_the_names_of_a_trials_files(monkeypatch):
    Path("Secret").mkdir()
    for frame in range(4):
        pixels = np.full((8, 10), 200, np.uint8)
        pixels[3:5, 2 * frame + 1] = 50
        Image.fromarray(pixels).save(f"Secret/{frame}.png")
    Path("a.txt").write_text("0,0,500\n0,0,0\n0,0,0\n5,4,-900\n1,10,8\n")
    tifffile.imwrite("Secret.tif", np.ones((5, 6, 7), np.uint8))
    lines = "mayaCam_csv a.txt", "CameraRootDir Secret", "VolumeFile Secret.tif", "VoxelSize 1 1 1"
    Path("Secret.cfg").write_text("\n".join(lines))

    def track(volumes, frames, *_, **__):
        each = [result([x.camera], score=np.argmax(x.image[3]) / 10) for (x,) in frames]
        return {"Secret": stacked(each, np.arange(len(each)))}

    monkeypatch.setattr("jaxfluoro.cli.track.track", track)
    assert main("track Secret.cfg --frame 3 --frame 1 --report r.html".split()) == 0
    page = Page("r.html")
    assert "Secret" not in page.words and "body 1" in page.texts
    assert page.values("section", "data-frame") == ["1", "3"]
    assert [text for text in page.texts if text in ("0.30", "0.70")] == ["0.30", "0.70"]
    # The margins leave the columns 1 to 8 and the rows 1 to 6, at 70 pixels each.
    columns = [1 + picture[215:240].min(2).mean(0).argmax() // 70 for picture in page.pictures()]
    assert columns == [3, 7]


def test_a_long_run_is_charted_whole_but_pictured_only_at_a_few_frames():
    kinds = np.zeros(5000, int)
    kinds[1234:1240], kinds[4321] = 1, 2
    run = stacked([result([CAMERA]), result([CAMERA], 1, 0.2), result([CAMERA], 0, 0.1)], kinds)
    xray = jf.Xray(np.indices(SHAPE)[0], CAMERA)
    frames = (xray for _ in kinds)
    jf.plot.write_report("r.html", BOX, frames, run, title=HOSTILE, most_frames=4)
    page = Page("r.html")
    assert page.values("section", "data-frame") == ["0", "1234", "4321", "4999"]
    assert page.values("input", "max") == ["3"] and "4994 of 5000 poses are ok" in page.words
    assert "M247,0v100M248,0v100" in page.values("path", "d") and len(page.words) < 60_000
    assert "864.0,90.0" in page.words  # The one frame with a score of 0.1 is not averaged away.
    assert HOSTILE in page.texts and [tag for tag, _ in page.tags].count("script") == 1
    with pytest.raises(ValueError, match="the results have 5000 frames, but xrays has 0"):
        jf.plot.write_report("r.html", BOX, frames, run)
    assert Path("r.html").read_text() == page.source


def test_text_in_the_margins_or_outside_the_mask_leaves_no_trace():
    image, mask = np.ones((300, 400)), np.ones((300, 400), bool)
    image[5:28, 150:250] = image[30:48, 40:80] = 9  # A line at the top, and one in a corner.
    mask[100:110, 100:140:4] = False  # The strokes of letters.
    shown = without_margins(jf.Xray(image, mask=mask), 0.1)
    assert np.max(shown.image) == 1 and not np.asarray(shown.mask)[100:110, 100:137].any()
    assert np.asarray(shown.mask)[[30, 269, 150, 150], [200, 200, 40, 359]].all()
    assert np.all(without_margins(jf.Xray(image), 0).mask)


@pytest.mark.parametrize(
    "command, options, words",
    [
        ("register", "--report absent/r.html", "the folder to write into does not exist"),
        ("bodies --labels 1", "--report r.pdf", "must end in .html"),
        ("track", "--report folder.html", "not a plain file"),
        ("track", "--report Secret.dcm", "would be overwritten"),
        ("register", "--report r.html --report-margin 0.5", "below 0.5"),
        ("register", "--report-margin 0", "needs --report"),
    ],
)
def test_a_bad_report_is_refused_before_the_volume_is_read(command, options, words, capsys):
    Path("folder.html").mkdir()
    name, *extra = command.split()
    assert main([name, "absent.nii", "Secret.dcm", *extra, *options.split()]) == 2
    assert words in capsys.readouterr().err
