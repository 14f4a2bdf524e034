"""Reading PNG, JPEG and TIFF."""

from pathlib import Path

import numpy as np

from .files import check_image_size, decoding
from .pixels import Pixels, gray
from .polarity import BEYOND_DOUBT, anatomy_evidence, picture_evidence

_KIND = "DICOM, PNG, JPEG or TIFF"
#: TIFF's tag for a description, and the key of a PNG's text, that hold `write_image`'s note.
TIFF_NOTE, PNG_NOTE = 270, "Description"


def count_pages(path: Path) -> int:
    """The number of images in a file."""
    from PIL import Image

    with decoding(_KIND), Image.open(path) as image:
        return getattr(image, "n_frames", 1)


def read_picture(path: Path, page: int) -> tuple[Pixels, str]:
    """One page as it is displayed, and its description.

    Air is taken to be bright. If the page clearly shows bone white, its polarity is left unknown.
    """
    from PIL import ExifTags, Image, ImageOps

    with decoding(_KIND):
        image = Image.open(path)
    with image:
        check_image_size((image.height, image.width))
        with decoding(_KIND):
            image.seek(page)
            tags = dict(getattr(image, "tag_v2", {}))
            is_deep_color = image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[0].args)
            image.load()
            note = str(tags.get(TIFF_NOTE) or image.info.get(PNG_NOTE, ""))
            ImageOps.exif_transpose(image, in_place=True)
            is_wide = image.mode[0] in "IF"
            values = _deep(path, page) if is_deep_color else None
            if values is None:
                needs_no_conversion = is_wide or (
                    image.mode == "L" and not image.has_transparency_data
                )
                values = np.asarray(image if needs_no_conversion else image.convert("RGBA"))
    mask = np.ones(values.shape[:2], bool)
    if values.ndim == 3 and values.shape[2] in (2, 4):
        mask, values = values[..., -1] > 0, values[..., :-1]
    is_gray = values.ndim == 3 and (values == values[..., :1]).all()
    grays = gray(values[..., 0] if is_gray else values)
    # Twelve bits are often kept in sixteen, so the range is that of the bits in use.
    top = (
        grays.max() if values.dtype.kind == "f" else 2 ** max(8, int(grays.max()).bit_length()) - 1
    )
    # Pillow inverts a "white is zero" TIFF only at eight bits.
    if is_wide and tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
        grays = top - grays
    # The quick look spares most pictures the search for their borders.
    is_negative = anatomy_evidence(grays) < -1 and picture_evidence(grays, mask) < -BEYOND_DOUBT
    ends = min(0.0, float(grays.min())), float(top)
    return Pixels(grays, mask, None if is_negative else True, False, ends), note


def _deep(path: Path, page: int) -> np.ndarray:
    """Color or alpha at 16 bits, which Pillow cuts to 8."""
    import SimpleITK as sitk

    values = sitk.GetArrayFromImage(sitk.ReadImage(path))
    return values[page] if values.ndim == 4 else values
