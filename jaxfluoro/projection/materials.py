"""Named materials, and their attenuation by photon energy from xraydb's tables (Elam et al.)."""

import functools
import math
import threading
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..geometry.volume import WATER

#: The photon energies in keV that a tube's spectrum may span.
KEV_RANGE = (20.0, 150.0)
# xraydb shares one database session among all threads.
_XRAYDB = threading.Lock()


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


class Curve(NamedTuple):
    """A material's attenuation in 1/mm against photon energy.

    Attributes:
        kev: The energies of the table, with one just below and one just above each K-edge.
        per_mm: The attenuation at each.
        edges: The energies of the K-edges.
        reference: The attenuation at the energy where water's is `WATER`, which volumes hold.
    """

    kev: Float[np.ndarray, " n"]
    per_mm: Float[np.ndarray, " n"]
    edges: tuple[float, ...]
    reference: float

    def at(self, kev: Float[Array, " m"]) -> Float[Array, " m"]:
        """The attenuation at these energies."""
        return jnp.exp(jnp.interp(jnp.log(kev), np.log(self.kev), np.log(self.per_mm)))


def attenuation_of(material: str | float) -> float:
    """A material's attenuation in 1/mm at 64 keV, where water's is 0.02. A number is its own."""
    if isinstance(material, str):
        return curve_of(material).reference
    if not 0 < material < math.inf:
        raise ValueError(f"a material's attenuation in 1/mm must be positive, not {material}")
    return float(material)


@functools.cache
def curve_of(material: str) -> Curve:
    """The curve of a named material."""
    name = "-".join(str(material).lower().replace("_", " ").split())
    composition = MATERIALS.get(_OTHER_NAMES.get(name, name))
    if composition is None:
        raise ValueError(f"unknown material {material!r}; choose metal, {', '.join(MATERIALS)}")
    import xraydb

    low, high = KEV_RANGE
    with _XRAYDB:
        edges = [xraydb.xray_edges(element)["K"].energy / 1000 for element in composition.elements]
        # Molybdenum's edge is at the lower end itself, so the table starts just above that.
        sides = [edge + side for edge in edges if edge > low for side in (-0.005, 0.005)]
        kev = np.sort([*np.geomspace(low + 0.005, high, 64), *sides])
        per_mm = _attenuation(composition, np.append(kev, _reference_kev()))
    edges = tuple(edge for edge in edges if edge > low)
    return Curve(kev.astype(np.float32), per_mm[:-1].astype(np.float32), edges, float(per_mm[-1]))


@functools.cache
def _reference_kev() -> float:
    kev = np.linspace(70, 60, 101)
    return float(np.interp(WATER, _attenuation(MATERIALS["water"], kev), kev))


def _attenuation(composition: Composition, kev: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    import xraydb

    masses = composition.elements.items()
    cm2_per_gram = sum(mass / 100 * xraydb.mu_elam(element, 1000 * kev) for element, mass in masses)
    return np.asarray(cm2_per_gram) * composition.density / 10
