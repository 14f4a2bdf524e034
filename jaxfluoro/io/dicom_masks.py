"""The pixels that a DICOM header leaves out, where the picture does not contradict it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from ..geometry.cells import filtered, opened, smoothed
from .dicom import Frame
from .dicom_linac import linac_camera
from .given import Given
from .overview import overview, reduced

# The tags that place an RT image's pixels in the gantry's system.
_RECEPTOR = (
    "RTImageSID RadiationMachineSAD ImagePlanePixelSpacing RTImagePosition RTImagePlane "
    "RTImageOrientation XRayImageReceptorAngle XRayImageReceptorTranslation"
).split()
# Half of a jaw's penumbra, in mm at the isocenter.
_PENUMBRA = 1.5
# A step at a collimator's edge is at least this share of the picture's range.
_STEP = 0.06


def declared_mask(frame: Frame, stored: Float[np.ndarray, "r c"]) -> Bool[np.ndarray, "r c"]:
    """The pixels inside the shutters, the collimator and the jaws, less the padding."""
    mask = np.ones(stored.shape, bool)
    if (padding := frame.padding()) is not None:
        mask = (stored < padding[0]) | (stored > padding[1])
    shutters, blades = (list(_openings(frame, kind)) for kind in ("Shutter", "Collimator"))
    # A shutter may hide exposed pixels on purpose, but hardly most of them.
    if shutters and (shown := np.all(shutters, axis=0)).mean() >= 0.25:
        mask, shutters = mask & shown, []
    if (jaws := _between_jaws(frame)) is not None:
        blades.append(jaws)
    if openings := [opening for opening in (*shutters, *blades) if not opening.all()]:
        cells, seen = overview(stored), reduced(mask)
        for opening in openings:
            if (mask & opening).any() and _step(cells, seen, reduced(opening)) is not None:
                mask = mask & opening
    return mask


def jaw_step(frame: Frame, values: Float[np.ndarray, "r c"]) -> float:
    """How much higher the values are inside an RT image's jaws, or 0 if the picture shows none."""
    if (jaws := _between_jaws(frame)) is None:
        return 0.0
    cells = overview(values)
    step = _step(cells, np.ones(cells.shape, bool), reduced(jaws)) or 0.0
    return step if abs(step) > _STEP else 0.0


def _step(
    cells: Float[np.ndarray, "a b"], seen: Bool[np.ndarray, "a b"], inside: Bool[np.ndarray, "a b"]
) -> float | None:
    """The step up into an opening, or None if the picture goes on outside it."""
    rim = seen & inside & filtered(~inside, 3, np.logical_or)
    step = 0.0
    if rim.any():
        inner, outer = (
            smoothed(cells * part, 9)[rim] / smoothed(1.0 * part, 9)[rim]
            for part in (inside, ~inside)
        )
        step = float(np.median(inner - outer))
    outside = seen & ~filtered(inside, 7, np.logical_or)
    if not outside.any():
        return step
    if abs(step) > _STEP:
        return step if np.ptp(np.percentile(cells[outside], (2, 98))) < 0.6 else None
    # Without a step there must be nothing outside but specks, for a whole field may be tiny.
    spread = opened(cells, 3)[outside].max() + opened(-cells, 3)[outside].max()
    return step if spread < 0.15 else None


def _openings(frame: Frame, kind: str) -> Iterator[Bool[np.ndarray, "r c"]]:
    """The pixels inside each edge of a "Shutter" or a "Collimator". DICOM counts from 1."""
    rows, columns = (index + 1.0 for index in np.indices(frame.shape, sparse=True))
    shapes = frame.words(f"{kind}Shape")
    sides = ("LeftVertical", "RightVertical", "UpperHorizontal", "LowerHorizontal")
    edges: list[Any] = [frame.number(f"{kind}{side}Edge") for side in sides]
    if "RECTANGULAR" in shapes and None not in edges and any(edges):
        # A collimator's edge is the first line that is fully obscured (PS3.3 C.8.7.3.1.1).
        obscured = kind == "Collimator"
        for index, pair in ((columns, edges[:2]), (rows, edges[2:])):
            yield np.broadcast_to(index >= min(pair) + obscured, frame.shape)
            yield np.broadcast_to(index <= max(pair) - obscured, frame.shape)
    center = frame.numbers(f"CenterOfCircular{kind}", 2)
    radius = frame.number(f"RadiusOfCircular{kind}")
    if "CIRCULAR" in shapes and center is not None and radius:
        yield np.hypot((rows - center[0]) * _aspect(frame), columns - center[1]) <= radius
    corners = frame.numbers(f"VerticesOfThePolygonal{kind}")
    if "POLYGONAL" in shapes and corners is not None and corners.size >= 6:
        yield _polygon(corners[: corners.size // 2 * 2].reshape(-1, 2) - 1, frame.shape)


def _between_jaws(frame: Frame) -> Bool[np.ndarray, "r c"] | None:
    """The pixels between the jaws of any of an RT image's exposures, if the header places them."""
    import pydicom

    if not frame.exposures:
        return None
    receptor: Any = pydicom.Dataset()
    receptor.update({tag: frame.get(tag) for tag in _RECEPTOR if frame.get(tag) is not None})
    # In this position the gantry's x and y are the world's x and z.
    camera = linac_camera(Frame(frame.path, receptor), frame.shape, Given(gantry=0, position="HFS"))
    if isinstance(camera, str):
        return None
    beam_from_pixel = np.linalg.inv(np.asarray(camera.matrix, float)[:, [0, 2, 3]])
    rows, columns = np.indices(frame.shape, sparse=True)
    x, y, scale = (a * columns + (b * rows + c) for a, b, c in beam_from_pixel)
    exposed = np.zeros(frame.shape, bool)
    for item in frame.exposures:
        exposure, keyword = Frame(frame.path, item), "BeamLimitingDeviceAngle"
        angles = (exposure.number(keyword), frame.number(keyword), 0.0)
        angle = np.radians(next(angle for angle in angles if angle is not None))
        inside = np.ones(frame.shape, bool)
        for device in exposure.get("BeamLimitingDeviceSequence") or []:
            jaws = Frame(frame.path, device)
            turns = {"X": 0, "ASYMX": 0, "Y": 1, "ASYMY": 1}.get(
                jaws.word("RTBeamLimitingDeviceType")
            )
            if turns is not None and (pair := jaws.numbers("LeafJawPositions", 2)) is not None:
                axis = angle + turns * np.pi / 2
                place = (x * np.cos(axis) + y * np.sin(axis)) / scale
                margin = min(_PENUMBRA, np.ptp(pair) / 20)
                inside &= (place > pair.min() + margin) & (place < pair.max() - margin)
        exposed |= inside
    return exposed


def _aspect(frame: Frame) -> float:
    """A pixel's height over its width. A circle's radius counts widths."""
    for keyword in ("ImagerPixelSpacing", "PixelSpacing", "PixelAspectRatio"):
        if (pair := frame.numbers(keyword, 2)) is not None and pair.min() > 0:
            return float(pair[0] / pair[1])
    return 1.0


def _polygon(corners: Float[np.ndarray, "n 2"], shape: tuple[int, int]) -> Bool[np.ndarray, "r c"]:
    from PIL import Image, ImageDraw

    image = Image.new("1", (shape[1], shape[0]))
    ImageDraw.Draw(image).polygon([(column, row) for row, column in corners], fill=1)
    return np.array(image)
