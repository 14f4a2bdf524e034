"""The options for volumes and meshes."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .. import io
from ..geometry.volume import Volume
from ..io import mesh
from .named import add_named, by_key, refuse

#: The options of `add_volume`.
OPTIONS = ("unit", "material", "series", "voxel_size", "form", "label_map", "segments")


def add_volume(parser: argparse.ArgumentParser, labeled: bool = True) -> None:
    """Add the positional VOLUME and its options. A command with `--labels` is `labeled`."""
    about = "a CT (DICOM folder, NIfTI, NRRD, MetaImage, TIFF) or a mesh (STL, OBJ, PLY)"
    parser.add_argument("volume", type=Path, help=about)
    add = parser.add_argument_group("reading the volume").add_argument
    about = (
        "the unit of a CT's values: hu, hu+1024 or attenuation (default: inferred from the file); "
        "or of a mesh's coordinates: mm (default), cm, m, um or in"
    )
    add_named(add, "--unit", "UNIT", about)
    about = "a mesh's material: metal (default), a name such as titanium, or attenuation in 1/mm"
    add_named(add, "--material", "MATERIAL", about, _name_or_number)
    add("--series", help="a DICOM series' number or UID, or a TIFF's time point or channel")
    about = (
        "a voxel's size in mm, if the file lacks it. A mesh takes three equal sides (default: from "
        "its thickness)"
    )
    add("--voxel-size", type=float, nargs=3, metavar=("X", "Y", "Z"), help=about)
    add(
        "--form",
        choices=("sform", "qform"),
        help="which of a NIfTI file's two transforms to use, if they disagree",
    )
    about = (
        "a volume of whole numbers, on any grid, that marks the parts for --labels"
        if labeled
        else argparse.SUPPRESS
    )
    add("--label-map", type=Path, metavar="FILE", help=about)
    about = "the segments to keep of a layered .seg.nrrd; later ones cover earlier ones"
    add("--segments", nargs="+", metavar="NAME", help=about if labeled else argparse.SUPPRESS)


def volume_from(arguments: argparse.Namespace) -> Volume:
    """The volume of `add_volume`."""
    has_labels = getattr(arguments, "labels", None) or getattr(arguments, "bodies", None)
    if arguments.label_map is not None and not has_labels:
        if "labels" in arguments:
            raise ValueError("--label-map is used only for --labels; choose some, or leave it out")
        raise ValueError("this command uses the whole volume, so it takes no --label-map")
    return volumes_from(arguments, {None: arguments.volume})[None]


def volumes_from(arguments: argparse.Namespace, paths: Mapping[Any, Path]) -> dict[Any, Volume]:
    """These files, read with the options of `add_volume`.

    Of options without a name, `--material` is for the meshes. The others are for the volumes, or
    for the meshes if there are no volumes.
    """
    meshes = [name for name, path in paths.items() if is_mesh(path)]
    others = [name for name in paths if name not in meshes]
    if not others:
        names = "series", "form", "label_map", "segments", "labels", "bodies"
        refuse(arguments, names, "{} cannot apply to a mesh")
    units = dict.fromkeys(others or meshes, arguments.unit.get(None))
    units |= by_key("--unit", arguments.unit, paths)
    materials = by_key("--material", arguments.material, paths)
    if (arguments.material and not meshes) or set(materials) & set(others):
        raise ValueError("--material is for a mesh; a volume has values of its own")
    sides = arguments.voxel_size if arguments.voxel_size and not others else [None]
    if len(set(sides)) > 1:
        raise ValueError("a mesh gets cubic voxels, so give --voxel-size three equal numbers")
    labels = arguments.label_map
    if arguments.segments is not None:
        if labels is None:
            raise ValueError("--segments chooses among those of --label-map; give one")
        labels = io.read_labels(labels, segments=arguments.segments)

    def read(name: Any, path: Path) -> Volume:
        if name in meshes:
            material = materials.get(name, arguments.material.get(None, "metal"))
            return io.read_mesh(path, material, unit=units.get(name), voxel_size=sides[0])
        return io.read_volume(
            path,
            unit=units[name],
            series=arguments.series,
            spacing=arguments.voxel_size,
            form=arguments.form,
            labels=labels,
        )

    return {name: read(name, path) for name, path in paths.items()}


def is_mesh(path: Path) -> bool:
    """Whether a file's name is that of a mesh."""
    return path.suffix.lower() in mesh.SUFFIXES


def _name_or_number(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text
