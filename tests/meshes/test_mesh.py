import jax
import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import map_coordinates
from trimesh.creation import cylinder, icosphere

import jaxfluoro as jf
from jaxfluoro.batch.checksum import checksum
from jaxfluoro.geometry.volume import attenuation
from jaxfluoro.io.mesh import read_mesh
from jaxfluoro.meshes.layout import choose_layout
from jaxfluoro.meshes.solid import MAX_FACES, voxelize

SIDES = np.array([10.3, 12.1, 14.6])


def box(sides=SIDES, center=(0, 0, 0)):
    return trimesh.creation.box(sides).triangles + center


BOX = box()
FINE = trimesh.creation.box(SIDES).subdivide().subdivide().triangles


def solid(*parts, voxel_size=0.7, **options):
    """Each triangle has its own vertices, as in an STL file."""
    points = np.concatenate(parts).reshape(-1, 3)
    faces = np.arange(len(points)).reshape(-1, 3)
    return voxelize(points, faces, 1.0, voxel_size=voxel_size, **options)


def centers(volume):
    matrix = np.asarray(volume.world_from_voxel, float)
    return np.moveaxis(np.indices(volume.shape), 0, -1) @ matrix[:3, :3].T + matrix[:3, 3]


def cubic_mm(volume):
    return np.asarray(volume.values).sum(dtype=float) * np.linalg.det(volume.world_from_voxel)


def depth_in_box(points, sides=SIDES, center=(0, 0, 0)):
    beyond = np.abs(points - center) - np.divide(sides, 2)
    return -np.linalg.norm(np.maximum(beyond, 0), axis=-1) - np.minimum(beyond.max(-1), 0)


def assert_distances(volume, exact, near=0.05):
    size = np.linalg.norm(np.asarray(volume.world_from_voxel)[:3, :3], axis=0).max()
    errors = np.abs(np.asarray(volume.distances) - exact) / size
    assert errors[np.abs(exact) < 3 * size].max() < near and errors.max() < 1


def flipped(triangles, which=slice(None)):
    triangles = triangles.copy()
    triangles[which] = triangles[which][:, ::-1]
    return triangles


def rays(camera):
    pixels = np.stack([*np.indices(camera.shape)[::-1], np.ones(camera.shape)], axis=-1)
    origins, directions = (pixels @ np.asarray(part, float).T for part in camera.ray_matrices())
    return origins, directions / np.linalg.norm(directions, axis=-1, keepdims=True)


def camera_with(pixel):
    focal = 1000 / pixel
    matrix = [[focal, 0, 31.3, 31300], [0, focal, 31.6, 31600], [0, 0, 1, 1000]]
    return jf.Camera.from_matrix(np.array(matrix), (64, 64))


def render(volume, *view):
    """With air added up to one shape, so that the sphere and the rod share a compile."""
    values = np.zeros((820, 136, 136), np.float32)
    values[tuple(map(slice, volume.shape))] = volume.values
    return jf.render(jf.Volume(values, volume.world_from_voxel, volume.unit), *view)


def assert_within_a_percent(image, exact, inner):
    errors = np.asarray(image) - exact
    assert abs(errors.sum()) < 0.01 * exact.sum()
    assert np.abs(errors).sum() < 0.01 * exact.sum()
    assert np.sqrt(np.mean(errors[exact > 0] ** 2)) < 0.01 * exact.max()
    assert np.abs(errors[inner] / exact[inner]).max() < 0.01


def test_a_sphere_renders_its_line_integrals_and_has_an_unbiased_surface():
    ball, camera = icosphere(5, 10), camera_with(0.4)
    volume = voxelize(ball.vertices, ball.faces, 0.5)
    origins, directions = rays(camera)
    off = np.linalg.norm(np.cross(origins, directions), axis=-1)
    image = render(volume, camera, jf.Pose.from_euler((35, 45, 10)))
    assert_within_a_percent(image, np.sqrt(np.maximum(100 - off**2, 0)), off < 9)
    # Faces as small as voxels are the hardest case, and they lie 0.016 voxels inside the sphere.
    assert_distances(volume, 10 - np.linalg.norm(centers(volume), axis=-1), near=0.08)
    voxel_from_world = np.linalg.inv(volume.world_from_voxel)
    on_surface = voxel_from_world[:3, :3] @ ball.triangles_center.T + voxel_from_world[:3, 3:]
    assert np.abs(map_coordinates(np.asarray(volume.distances), on_surface, order=1)).max() < 0.002


def test_a_thin_oblique_rod_renders_its_line_integrals():
    axis, camera = np.array([1, 0.7, 0.5]) / np.sqrt(1.74), camera_with(0.1)
    rod = cylinder(0.5, segment=[-100 * axis, 100 * axis], sections=64)
    volume = voxelize(rod.vertices, rod.faces, 1.0)
    origins, directions = rays(camera)
    across = np.cross(directions, axis)
    sine = np.linalg.norm(across, axis=-1)
    off = np.abs((origins * across).sum(-1)) / sine
    exact = 2 * np.sqrt(np.maximum(0.25 - off**2, 0)) / sine
    assert_within_a_percent(render(volume, camera), exact, off < 0.35)
    assert volume.values.size <= 2_400_000


def test_a_turned_box_keeps_its_place_and_has_its_margin():
    turn = trimesh.transformations.euler_matrix(0.4, 0.7, 1.0)[:3, :3]
    shift = np.array([300.0, -200, 1000])
    volume = solid(FINE @ turn.T + shift, voxel_size=0.4)
    assert_distances(volume, depth_in_box((centers(volume) - shift) @ turn))
    weights = np.asarray(volume.values)
    assert_allclose(np.average(centers(volume), (0, 1, 2), weights), shift, atol=0.01)
    assert np.count_nonzero(weights[5:-5, 5:-5, 5:-5]) == np.count_nonzero(weights)


RANDOM = np.random.default_rng(0)
SPOILED = {
    "clean": [BOX],
    "inside out": [flipped(BOX)],
    "flipped faces": [flipped(FINE, RANDOM.random(len(FINE)) < 0.5)],
    "a hole": [FINE[1:]],
    "doubled": [BOX, BOX],
    "two-sided": [BOX, flipped(BOX)],
    "doubled in other triangles": [BOX, FINE],
    "some faces doubled": [FINE, FINE[:30]],
    "unmerged": [FINE + RANDOM.normal(0, 1e-4, FINE.shape)],
    "degenerate": [BOX, BOX[:, [0, 0, 1]], np.array([[[0, 0, 0], [1, 1, 1], [2, 2, 2.0]]])],
    "a stray face": [BOX, BOX[:1] / 20 + 30],
    "a part within": [BOX, box((4, 4, 4))],
    "T-junctions": [BOX[BOX[..., 0].min(1) > 0], FINE[FINE[..., 0].min(1) < SIDES[0] / 2]],
}


@pytest.mark.parametrize("name", SPOILED)
def test_a_spoiled_export_gives_the_same_solid(name):
    volume = solid(*SPOILED[name])
    assert cubic_mm(volume) == pytest.approx(SIDES.prod(), rel=0.004)
    assert_distances(volume, depth_in_box(centers(volume)))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("shift", [6, SIDES[2]])
def test_parts_that_overlap_or_touch_have_no_surface_between_them(shift, mirrored):
    volume = solid(BOX, BOX * [1, 1, -1 if mirrored else 1] + [0, 0, shift])
    sides = SIDES + [0, 0, shift]
    assert cubic_mm(volume) == pytest.approx(sides.prod(), rel=0.004)
    assert_distances(volume, depth_in_box(centers(volume), sides, (0, 0, shift / 2)), near=0.3)


def test_a_cavity_stays_empty_and_a_mirrored_part_stays_solid():
    volume = solid(BOX, flipped(box((5, 5, 5))), flipped(box(center=(20, 0, 0))))
    assert cubic_mm(volume) == pytest.approx(2 * SIDES.prod() - 125, rel=0.004)
    points = centers(volume)
    hollow = np.minimum(depth_in_box(points), -depth_in_box(points, (5, 5, 5)))
    assert_distances(volume, np.maximum(hollow, depth_in_box(points, center=(20, 0, 0))))


def test_a_tube_with_open_ends_is_closed_with_a_warning():
    rod = cylinder(2, 20)
    with pytest.warns(UserWarning, match="closed holes"):
        volume = solid(rod.triangles[np.abs(rod.face_normals[:, 2]) < 0.5], voxel_size=0.3)
    assert cubic_mm(volume) == pytest.approx(rod.volume, rel=0.01)


def test_a_bent_wire_gets_two_voxels_to_its_radius_and_a_block_the_usual_number():
    ring = trimesh.creation.torus(70, 0.5, 64, 16).triangles
    rings = np.concatenate([ring, ring + [0, 0, 10]])
    layout = choose_layout(rings, np.repeat([0, 1], len(ring)), None)
    assert 0.24 < layout.spacing.min() and layout.spacing.max() <= 0.25
    layout = choose_layout(box((75, 70, 60)), np.zeros(12, int), None)
    assert 2.3e6 < np.prod(layout.shape) <= 2.4e6 and layout.spacing.max() < 0.56


@pytest.mark.parametrize(("unit", "mm"), [("m", 1000), ("cm", 10), ("in", 25.4), ("um", 1e-3)])
def test_units(unit, mm):
    assert_allclose(solid(BOX / mm, unit=unit).distances, solid(BOX).distances, atol=1e-4)


def test_a_size_that_could_be_inches_gets_a_warning():
    with pytest.warns(UserWarning, match="taken as mm"):
        solid(BOX / 5)


@pytest.mark.parametrize(
    ("parts", "options", "message"),
    [
        ([BOX[:2]], {}, "open sheet"),
        ([BOX[:2], flipped(BOX[:2])], {}, "open sheet"),
        ([FINE[FINE[..., 2].min(1) >= 0]], {}, "open sheet"),
        ([BOX, BOX[:2] + 30], {}, "open sheet"),
        ([BOX * [1, 1, 1e-9]], {}, "flat"),
        ([BOX[:, [0, 0, 1]]], {}, "no face"),
        ([BOX * np.nan], {}, "NaN"),
        ([BOX / 1000], {}, "hardly mm"),
        ([BOX * 1000], {}, "hardly mm"),
        ([BOX], {"unit": "hu"}, "unknown unit"),
        ([BOX], {"voxel_size": 0.0}, "positive"),
        ([BOX], {"voxel_size": 0.01}, "limit"),
        ([BOX * 20, flipped(BOX * 19.99)], {"voxel_size": None}, "too thin"),
    ],
)
def test_what_is_no_solid_is_named(parts, options, message):
    with pytest.raises(ValueError, match=message):
        solid(*parts, **options)


def test_bad_faces_are_refused():
    with pytest.raises(ValueError, match="from 0 to 2"):
        voxelize(BOX[0], [[1, 2, 3]])
    with pytest.raises(ValueError, match="limit"):
        voxelize(BOX[0], np.broadcast_to([0, 1, 2], (MAX_FACES + 1, 3)))


def exported(kind, **options):
    data = trimesh.creation.box(SIDES).export(file_type=kind, **options)
    return data if isinstance(data, bytes) else data.encode()


STL, PLY = exported("stl"), exported("ply")
TEXTS = {
    ".stl": exported("stl_ascii"),
    ".obj": exported("obj", header=None),
    ".ply": exported("ply", encoding="ascii"),
}
FILES = {"a.STL": STL, "b.stl": b"solid" + STL[5:] + b"\0\0", "c.ply": PLY}
FILES["d.obj"] = b"mtllib missing.mtl\n" + TEXTS[".obj"].replace(b"\n", b" # note\n  ")
FILES["e.obj"] = TEXTS[".obj"].replace(b" ", b"\t").replace(b".", b",")
for suffix, text in TEXTS.items():
    FILES[f"windows{suffix}"] = b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")
    FILES[f"wide{suffix}"] = text.decode().encode("utf-16")


@pytest.mark.parametrize("name", FILES)
def test_files_read_alike(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name])
    volume = read_mesh(tmp_path / name, 1.0, voxel_size=0.7)
    assert volume.unit == "attenuation"
    assert_allclose(volume.values, solid(BOX).values, atol=1e-4)


def test_a_concave_polygon_leaves_no_surface_in_the_air(tmp_path):
    outline = [(0, 0), (20, 0), (20, 5), (5, 5), (5, 20), (0, 20)]
    lines = [f"v {x} {y} {z}" for z in (0, 9.6) for x, y in outline]
    lines += ["f 2/1 1/1 6/1 5/1 4/1 3/1", "f 8 9 10 11 12 7"]
    lines += [f"f {i + 1} {(i + 1) % 6 + 1} {(i + 1) % 6 + 7} {i + 7}" for i in range(6)]
    (tmp_path / "ell.obj").write_text("\n".join(lines))
    volume = read_mesh(tmp_path / "ell.obj", 1.0, voxel_size=0.5)
    assert cubic_mm(volume) == pytest.approx(175 * 9.6, rel=0.004)
    in_notch = (centers(volume)[..., :2] > 8).all(-1)
    assert np.asarray(volume.distances)[in_notch].max() < -2


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.stl", STL[:-70], "truncated"),
        ("a.stl", TEXTS[".stl"][:-200], "truncated"),
        ("a.ply", PLY[:-20], "truncated"),
        ("a.ply", TEXTS[".ply"][:-12], "truncated"),
        ("a.ply", PLY.replace(b"face 12", b"face 12000000"), "limit"),
        ("a.obj", b"v 0 0 0\nv 9 9 9\n", "no faces"),
        ("a.step", STL, "export it"),
    ],
    ids=range(7),
)
def test_bad_files_are_named(name, data, message, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read_mesh(tmp_path / name)


def test_distances_are_kept_saved_and_checksummed(tmp_path):
    volume = solid(BOX)
    jf.save(tmp_path / "box.npz", volume)
    in_hu = jf.Volume(volume.values, volume.world_from_voxel, distances=volume.distances)
    for kept in jf.load(tmp_path / "box.npz"), volume.with_labels(None), attenuation(in_hu):
        assert_array_equal(kept.distances, volume.distances)
    plain = jf.Volume(volume.values, volume.world_from_voxel, "attenuation")
    assert checksum(plain) != checksum(volume) and len(jax.tree.leaves(plain)) == 2
    with pytest.raises(ValueError, match="distances must have shape"):
        jf.Volume(volume.values, volume.world_from_voxel, distances=np.zeros((2, 2, 2)))


def test_a_real_implant_with_holes_has_its_volume(data):
    path = data / "knee" / "femur0.stl"
    volume = read_mesh(path, 1.0, voxel_size=1.5)
    assert cubic_mm(volume) == pytest.approx(trimesh.load_mesh(path).volume, rel=0.002)
