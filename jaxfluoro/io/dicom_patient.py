"""The patient's directions: how they lie on the table, and which way the image shows them."""

import re
from typing import Any

import numpy as np
from jaxtyping import Float

from .dicom import Frame
from .given import Given

_L, _P, _H = np.eye(3)
_BIPED = {"L": _L, "P": _P, "H": _H, "R": -_L, "A": -_P, "F": -_H}
# A quadruped's axes differ between its trunk or head and its limbs (PS3.3 C.7.6.2.1.1).
_TRUNK = {"LE": _L, "RT": -_L, "D": _P, "V": -_P, "CR": _H, "R": _H, "CD": -_H}
_LIMB = {"LE": _L, "RT": -_L, "PR": _H, "DI": -_H, "CR": -_P, "D": -_P}
_LIMB |= dict.fromkeys(("CD", "PA", "PL"), _P)
# A direction that is less than this share of an image's axis lies along the beam.
_ALONG_BEAM = 0.3

# In a position such as HFS, the side that enters the gantry first, and the side that is up.
_UP = {"S": "A", "P": "P", "DR": "L", "DL": "R"}
_POSITIONS = {
    f"{side}F{lying}": (_BIPED[side], _BIPED[up])
    for side in "HFLRAP"
    for lying, up in _UP.items()
    if _BIPED[side] @ _BIPED[up] == 0
}
# Enhanced images code the two halves of a position, in SNOMED CT or its older form.
_CODES = {
    "HF": ("102540008", "F-10470"),
    "FF": ("102541007", "F-10480"),
    "S": ("40199007", "F-10340"),
    "P": ("1240000", "F-10310"),
    "DR": ("102535000", "F-10317"),
    "DL": ("102536004", "F-10319"),
}


def about(axis: int, degrees: Any) -> Float[np.ndarray, "3 3"]:
    """The right-handed rotation about x, y or z (0, 1 or 2). None is no rotation."""
    cos, sin = np.cos(np.radians(degrees or 0)), np.sin(np.radians(degrees or 0))
    return np.roll([[1, 0, 0], [0, cos, -sin], [0, sin, cos]], axis, (0, 1))


def patient_from_table(frame: Frame, position: str | None) -> Float[np.ndarray, "3 3"] | None:
    """The rotation to LPS from IEC 61217's table top: x to the right, y to the gantry, z up.

    A `position` overrides the header's.
    """
    if position is not None and position.upper() not in _POSITIONS:
        raise ValueError(f"position must be one of {', '.join(_POSITIONS)}, not {position!r}")
    name = (position or frame.word("PatientPosition") or _coded_position(frame)).upper()
    if name not in _POSITIONS:
        return None
    forward, up = _POSITIONS[name]
    return np.column_stack([np.cross(forward, up), forward, up])


def _coded_position(frame: Frame) -> str:
    items = [*(frame.get("PatientGantryRelationshipCodeSequence") or [])]
    for item in frame.get("PatientOrientationCodeSequence") or []:
        items += item.get("PatientOrientationModifierCodeSequence") or []
    values = [item.get("CodeValue") for item in items]
    return "".join(half for half, codes in _CODES.items() if any(c in values for c in codes))


def has_letters(frame: Frame) -> bool:
    """Whether the header has a PatientOrientation, be it usable or not."""
    return any(frame.words("PatientOrientation"))


def letters_of(frame: Frame, given: Given) -> Float[np.ndarray, "2 3"] | None:
    """Roughly which way in the patient the image's right and down point, as LPS vectors.

    They come from the letters of PatientOrientation, such as "L F".
    """
    words = frame.words("PatientOrientation")
    if given.orientation is not None:
        words = re.findall(r"[^\s\\,]+", given.orientation.upper())
        words = list(words[0]) if len(words) == 1 else words
    # Medial and lateral are left or right only once the side of the body is known.
    side = {"L": _L, "R": -_L}.get(frame.word("ImageLaterality") or frame.word("Laterality"))
    sides = {} if side is None else {"L": side, "M": -side}
    vocabularies = [_BIPED, _TRUNK | sides, _LIMB | sides]
    if frame.word("AnatomicalOrientationType") == "QUADRUPED":
        # L is lateral here, so a human's letters are tried only if one is no quadruped's.
        is_human = not re.fullmatch("(LE|RT|CR|CD|PR|DI|PA|PL|[DVRML])*", "".join(words))
        vocabularies = [_BIPED] if is_human else vocabularies[1:]
    for vocabulary in vocabularies if len(words) == 2 else []:
        right, down = (_direction(word, vocabulary) for word in words)
        if right is not None and down is not None and np.cross(right, down).any():
            return np.array([right, down])
    if given.orientation is not None:
        raise ValueError(
            "orientation must be two different directions from L R A P H F, or a quadruped's, "
            f"such as 'L F' or 'CR V', not {given.orientation!r}"
        )
    return None


def _direction(word: str, vocabulary: dict[str, Any]) -> Float[np.ndarray, "3"] | None:
    """The direction of one to three abbreviations, of which the first is the principal one."""
    parts = re.findall("|".join(sorted(vocabulary, key=len, reverse=True)), word)
    if not parts or "".join(parts) != word:
        return None
    return np.stack([vocabulary[part] / 2**rank for rank, part in enumerate(parts)]).sum(0)


def facing(
    letters: Float[np.ndarray, "2 3"],
    usual: Float[np.ndarray, "2 2"],
    axes: Float[np.ndarray, "2 3"],
    given: Given,
) -> tuple[Float[np.ndarray, "2 2"], bool]:
    """Of the eight turns and flips of `axes`, the one that the letters name, or else `usual`.

    Also returns whether the letters decide it. A given orientation that does not is refused.
    """
    agreement = letters @ axes.T
    agreement[np.abs(agreement) < _ALONG_BEAM] = 0
    signs = [np.diag([right, down]) for right in (1.0, -1.0) for down in (1.0, -1.0)]
    choices = [sign @ order for order in (usual, usual[::-1]) for sign in signs]
    scores = np.array([(choice * agreement).sum() for choice in choices])
    scores[0] += _ALONG_BEAM / 2  # Letters are too coarse to overrule the tags in a near tie.
    best = choices[scores.argmax()]
    is_decided = bool(((best * agreement).sum(1) > 0).all())
    if given.orientation is not None and not is_decided:
        raise ValueError(
            f"orientation {given.orientation!r} cannot apply to this view: both of its directions "
            "must lie across the beam"
        )
    return best, is_decided
