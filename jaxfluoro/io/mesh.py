"""STL, OBJ and PLY files, through trimesh."""

import io

from ..geometry.volume import Volume
from ..meshes.solid import voxelize
from .files import PathLike, decoding, existing, naming

#: How the names of mesh files end.
SUFFIXES = (".stl", ".obj", ".ply")


def read_mesh(
    path: PathLike,
    material: str | float = "metal",
    *,
    unit: str | None = None,
    voxel_size: float | None = None,
) -> Volume:
    """Read an STL, OBJ or PLY file as a solid, which goes wherever a volume does.

    The volume holds attenuation and `distances`, in the file's own frame. `voxelize` explains the
    other arguments and the repairs.
    """
    import trimesh

    path = existing(path)
    with naming(path):
        kind = path.suffix.lower()
        with decoding("a mesh"):
            mesh = trimesh.load_mesh(io.BytesIO(path.read_bytes()), kind[1:], process=False)
        return voxelize(mesh.vertices, mesh.faces, material, unit=unit, voxel_size=voxel_size)
