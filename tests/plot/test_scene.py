import base64
import gzip
import re
import sys

import numpy as np
import pytest
import trimesh

import jaxfluoro as jf
from jaxfluoro.plot.surfaces import surface_of

CAMERA = jf.Camera.carm(sdd=1000, sod=700, shape=(30, 40), spacing=2, primary=30)
# A CT of a ball of bone, with a radius of 5 mm, in soft tissue. Its voxels are mirrored.
RADII = np.linalg.norm(np.indices((20, 20, 20)) - 9.5, axis=0)
CT = jf.Volume(np.clip(170 + 200 * (5 - RADII), 0, 1000), np.diag([-1.0, 1, 1, 1]))


def points_of(scene, name):
    (trace,) = (trace for trace in scene.figure.data if trace.name == name)
    return np.stack([trace.x, trace.y, trace.z], axis=-1), trace


def test_bones_axes_source_and_xray_lie_where_the_pose_and_the_camera_put_them():
    image = np.zeros(CAMERA.shape)
    image[:5, 30:] = 1
    scene = jf.plot.scene(CT, jf.Xray(image, CAMERA), jf.Pose.from_euler((0, 0, 90), (5, 6, 7)))
    vertices, bone = points_of(scene, "volume")
    center = (5 - 9.5, 6 - 9.5, 7 + 9.5)
    np.testing.assert_allclose(np.linalg.norm(vertices - center, axis=1), 5, atol=0.15)
    mesh = trimesh.Trimesh(vertices, np.c_[bone.i, bone.j, bone.k])
    assert mesh.is_watertight and mesh.volume == pytest.approx(4 / 3 * np.pi * 125, rel=0.05)
    for letter, direction in zip("LPS", [(0, 1, 0), (-1, 0, 0), (0, 0, 1)], strict=True):
        (arrow,) = np.diff(points_of(scene, letter)[0], axis=0)
        np.testing.assert_allclose(arrow / np.linalg.norm(arrow), direction, atol=1e-5)

    np.testing.assert_allclose(points_of(scene, "source of view 1")[0], [CAMERA.source], atol=0.01)
    first_pixel = points_of(scene, "pixel (0, 0)")[0][0]
    np.testing.assert_allclose(CAMERA.project(first_pixel), 0, atol=0.01)
    assert ((first_pixel - vertices) @ np.asarray(CAMERA.direction) > 0).all()
    points, xray = points_of(scene, "X-ray")
    bright = np.asarray(CAMERA.project(points))[xray.surfacecolor == 255]
    np.testing.assert_allclose([bright.min(0), bright.max(0)], [(30, 0), (39, 4)], atol=0.01)

    layout = scene.figure.layout.scene
    scales = [np.ptp(layout[f"{axis}axis"].range) / layout.aspectratio[axis] for axis in "xyz"]
    np.testing.assert_allclose(scales, scales[0], rtol=1e-5)


def test_a_mesh_with_a_parallel_beam_is_saved_whole_and_its_name_stays_text(tmp_path):
    mesh = jf.Volume(1.0 * (RADII < 6), np.eye(4), "attenuation", None, 6 - RADII)
    steps = {"column_step": (1, 0, 0), "row_step": (0, 0, 1), "shape": (30, 40)}
    camera = jf.Camera.parallel(direction=(0, 1, 0), detector=(0, 0, 0), **steps)
    scene = jf.plot.scene({"</script><b>": mesh}, [camera])
    vertices, _ = points_of(scene, "&lt;/script&gt;&lt;b&gt;")
    np.testing.assert_allclose(np.linalg.norm(vertices - 9.5, axis=1), 6, atol=0.15)
    np.testing.assert_allclose(points_of(scene, "pixel (0, 0)")[0][0, ::2], (-19.5, -14.5))
    scene.write_html(tmp_path / "scene.html")
    (packed,) = re.findall(r'atob\("(.*)"\)', (tmp_path / "scene.html").read_text())
    page = gzip.decompress(base64.b64decode(packed)).decode()
    assert len(packed) < 3e6 and "Plotly.newPlot" in page and "</script><b>" not in page
    assert not re.search("<script[^<>]* src=", page)


def test_a_surface_with_too_many_triangles_comes_from_a_coarser_pyramid_level():
    noise = jf.Volume(np.random.default_rng(0).random((30, 30, 30)) ** 8, np.eye(4), "attenuation")
    body = jf.prepare(noise).pyramid
    assert 0 < len(surface_of(body, 20_000)[1]) <= 20_000 < len(surface_of(body, 10**6)[1])


def test_a_scene_says_how_to_install_plotly(monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly.graph_objects", None)
    with pytest.raises(ImportError, match=r"jaxfluoro\[scene\]"):
        jf.plot.scene(CT, CAMERA)
