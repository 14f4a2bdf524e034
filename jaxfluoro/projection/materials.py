"""Named materials, and their attenuation by photon energy from xraydb's tables (Elam et al.)."""

import functools
import math
import numbers
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..geometry.volume import WATER


class Composition(NamedTuple):
    """A density in g/cm^3, and the mass of each element in percent."""

    density: float
    elements: dict[str, float]


#: Alloys have their nominal compositions. Bone is the cortical bone of ICRU Report 44.
MATERIALS = {
    "water": Composition(1.0, dict(H=11.19, O=88.81)),
    "bone": Composition(
        1.92, dict(H=3.4, C=15.5, N=4.2, O=43.5, Na=0.1, Mg=0.2, P=10.3, S=0.3, Ca=22.5)
    ),
    # Undiluted iohexol, with 350 mg of iodine in each ml.
    "iodine": Composition(1.406, dict(H=6.90, C=14.93, N=2.75, O=50.53, I=24.89)),
    "cobalt-chromium": Composition(8.3, dict(Co=66, Cr=28, Mo=6)),
    "steel": Composition(8.0, dict(Fe=63.5, Cr=18, Ni=14, Mo=2.7, Mn=1.8)),  # 316L
    "titanium": Composition(4.43, dict(Ti=90, Al=6, V=4)),
    "nitinol": Composition(6.45, dict(Ni=55.8, Ti=44.2)),
    "aluminum": Composition(2.70, dict(Al=100)),
    "copper": Composition(8.96, dict(Cu=100)),
    "tantalum": Composition(16.65, dict(Ta=100)),
    "tungsten": Composition(19.3, dict(W=100)),
    "platinum": Composition(21.45, dict(Pt=100)),
    "gold": Composition(19.3, dict(Au=100)),
    "lead": Composition(11.35, dict(Pb=100)),
    "alumina": Composition(3.97, dict(Al=52.93, O=47.07)),
    "zirconia": Composition(6.05, dict(Zr=74.03, O=25.97)),
    "pmma": Composition(1.19, dict(H=8.05, C=59.98, O=31.96)),
    # PMMA with 10% of barium sulfate by mass.
    "cement": Composition(1.28, dict(H=7.25, C=53.98, O=31.51, S=1.37, Ba=5.88)),
    "peek": Composition(1.30, dict(H=4.20, C=79.16, O=16.65)),
    "polyethylene": Composition(0.94, dict(H=14.37, C=85.63)),
}
_OTHER_NAMES = {
    "metal": "cobalt-chromium",
    "cocr": "cobalt-chromium",
    "cobalt-chrome": "cobalt-chromium",
    "stainless-steel": "steel",
    "aluminium": "aluminum",
    "contrast": "iodine",
    "iodine-contrast": "iodine",
    "bone-cement": "cement",
    "pmma-cement": "cement",
    "cortical-bone": "bone",
    "soft-tissue": "water",
    "uhmwpe": "polyethylene",
}


def attenuation_of(material: str | float) -> float:
    """A material's attenuation in 1/mm, at the energy where water's is `WATER`.

    A number is taken as that attenuation.
    """
    if isinstance(material, str):
        return float(attenuation_at(material, np.array([reference_kev()]))[0])
    if not isinstance(material, numbers.Real) or not 0 < float(material) < math.inf:
        raise ValueError(
            f"material must be a name or a positive attenuation in 1/mm, not {material!r}"
        )
    return float(material)


def attenuation_at(material: str, kev: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """A named material's attenuation in 1/mm at these photon energies."""
    density, elements = _composition(material)
    import xraydb

    per_gram = sum(mass / 100 * xraydb.mu_elam(name, 1000 * kev) for name, mass in elements.items())
    return np.asarray(per_gram) * density / 10


@functools.cache
def reference_kev() -> float:
    """The photon energy at which water's attenuation is `WATER`."""
    kev = np.linspace(70, 60, 21)
    return float(np.interp(WATER, attenuation_at("water", kev), kev))


def _composition(material: str) -> Composition:
    name = "-".join(str(material).lower().replace("_", " ").split())
    name = _OTHER_NAMES.get(name, name)
    if name not in MATERIALS:
        raise ValueError(f"unknown material {material!r}; choose metal, {', '.join(MATERIALS)}")
    return MATERIALS[name]
