"""STL, OBJ and PLY files, through trimesh."""

import io
import json
import re

from ..geometry.volume import Volume
from ..meshes.solid import check_face_count, voxelize
from .files import PathLike, decoding, existing, naming

#: How the names of mesh files end.
SUFFIXES = (".stl", ".obj", ".ply")
#: The most bytes that a mesh file may have.
MAX_BYTES = 2**29


def read_mesh(
    path: PathLike,
    material: str | float = "metal",
    *,
    unit: str | None = None,
    voxel_size: float | None = None,
) -> Volume:
    """Read an STL, OBJ or PLY file as a solid, which can be used wherever a volume can.

    The result is a volume of attenuation with `distances`, whose frame is the file's own, in mm.
    `voxelize` explains the other arguments and the repairs.
    """
    path = existing(path)
    with naming(path):
        kind = path.suffix.lower()
        if kind not in SUFFIXES or path.is_dir():
            raise ValueError("a mesh must be an .stl, .obj or .ply file; export it as one")
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("the file is past the limit of 512 MiB for a mesh; decimate it")
        data, count = {".stl": _stl, ".obj": _obj, ".ply": _ply}[kind](path.read_bytes())
        check_face_count(count)
        import trimesh

        with decoding(f"a mesh in {kind[1:].upper()} format"):
            mesh = trimesh.load_mesh(io.BytesIO(data), kind[1:], process=False, skip_materials=True)
        if len(mesh.faces) < count:
            raise ValueError(
                f"the file is truncated or damaged: {len(mesh.faces)} of {count} faces are whole"
            )
        return voxelize(mesh.vertices, mesh.faces, material, unit=unit, voxel_size=voxel_size)


def _stl(data: bytes) -> tuple[bytes, int]:
    """The file as trimesh reads it right, and its number of faces."""
    count = int.from_bytes(data[80:84], "little")
    length = 84 + 50 * count
    # Some writers pad a binary file with a few bytes, and many start its header with "solid".
    if count and length <= len(data) < length + 50:
        return data[:length], count
    if not re.match(rb"\s*solid.*\sfacet\s", _text(data[:4096]).lower(), re.DOTALL):
        raise ValueError(
            f"the file is truncated, damaged or not STL: as binary STL it has {count:,} faces, "
            f"which take {length:,} bytes, not {len(data):,}"
        )
    text = _text(data).lower()
    return text, text.count(b"endfacet")


def _obj(data: bytes) -> tuple[bytes, int]:
    """Only the vertices and the faces, with single blanks between their numbers."""
    text = _text(data).replace(b"\\\n", b" ")
    lines = re.findall(rb"^[ \t]*([vf][ \t][^#\n]*)", text, re.MULTILINE)
    count = sum(line.startswith(b"f") for line in lines)
    check_face_count(count)
    # Without their texture and normal indices, faces keep the vertices that they share.
    text = b"\n".join(b" ".join(line.split()) for line in lines)
    return re.sub(rb"/\S*", b"", text) + b"\n", count


def _ply(data: bytes) -> tuple[bytes, int]:
    header = _text(data[:65536]).partition(b"end_header")[0]
    found = re.search(rb"^element +face +(\d+)", header, re.MULTILINE)
    return _text(data) if b"format ascii" in header else data, int(found[1]) if found else 0


def _text(data: bytes) -> bytes:
    """Text in UTF-8 or UTF-16, with any line ending and decimal mark, as plain UTF-8."""
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace").read()
    return text.replace(",", ".").encode()
