"""From line integrals to a realistic, simulated X-ray."""

from collections.abc import Mapping
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from ..geometry.checks import is_traced
from .materials import KEV_RANGE, curve_of

type Setting = int | float | Float[ArrayLike, ""]
#: A DRR of water, or a DRR for each material by name.
type Drrs = Float[ArrayLike, "..."] | Mapping[str, Float[ArrayLike, "..."]]

# The tube's filter, as mm of water: about 3 mm of aluminum at these energies.
_FILTER = 15.0
# The spectrum is integrated by Gauss-Legendre quadrature, apart on each side of every K-edge.
_NODES = 10
_LIMITS = {
    "kvp": (40, 150),
    "photons": (1, 1e8),  # Counts are drawn as 32-bit integers.
    "scatter": (0, np.inf),
    "scatter_width": (0, np.inf),
    "blur": (0, np.inf),
}


@final
class Detector(eqx.Module):
    """An X-ray tube and a flat panel. Call it on a DRR to simulate the pixels, air bright.

    One DRR hardens the beam as water does. In `{"water": soft, "titanium": screw}`, each DRR does
    as its material; `render_materials` gives such a dict for a CT.

    Attributes:
        kvp: The tube's voltage in kV, from 40 to 150.
        photons: The mean count of a pixel that sees only air, from 1 to 1e8.
        scatter: The ratio of scattered to primary radiation behind a uniform body.
        scatter_width: The sigma of the scatter's spread, as a fraction of the image's longer side.
        blur: The sigma of the panel's blur, in pixels.
    """

    kvp: Setting = 80.0
    photons: Setting = 1e5
    scatter: Setting = 0.5
    scatter_width: Setting = 0.15
    blur: Setting = 0.6

    def __check_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            value = getattr(self, name)
            if not is_traced(value) and not np.all((low <= value) & (value <= high)):
                raise ValueError(f"{name} must be from {low:g} to {high:g}, not {value}")

    @jax.jit
    def __call__(self, drr: Drrs, *, key: PRNGKeyArray | None) -> Float[Array, "rows columns"]:
        """The signal as a fraction of that in air, for DRRs of attenuation in 1/mm.

        With `key=None` there is no photon noise, and the result is differentiable.
        """
        primary = self.transmission(drr)
        if primary.ndim != 2:
            raise ValueError(f"a DRR has two dimensions, not {primary.shape}; vmap a stack of them")
        # Only what the body stops can scatter, and only what is left of that gets out.
        scattered = _spread(primary * (1 - primary), self.scatter_width * max(primary.shape))
        signal = jnp.maximum(_spread(primary, self.blur) + self.scatter * scattered, 0)
        if key is None:
            return signal
        counts = jax.random.poisson(key, signal * self.photons, dtype=jnp.int32)
        return counts.astype(jnp.float32) / jnp.float32(self.photons)

    def transmission(self, drr: Drrs) -> Float[Array, "..."]:
        """The fraction of the beam's energy that passes straight through, for Kramers' spectrum."""
        drrs = _by_material(drr)
        curves = {name: curve_of(name) for name in drrs}
        kvp = jnp.asarray(self.kvp, jnp.float32)
        kev, widths = _quadrature({edge for each in curves.values() for edge in each.edges}, kvp)
        energy = widths * (kvp - kev) * jnp.exp(-_FILTER * curve_of("water").at(kev))
        ratios = {name: curve.at(kev) / curve.reference for name, curve in curves.items()}

        def add(passed: Array, node: tuple[Array, dict[str, Array]]) -> tuple[Array, None]:
            share, ratio = node
            return passed + share * jnp.exp(-sum(ratio[name] * drrs[name] for name in drrs)), None

        nothing = jnp.zeros_like(sum(drrs.values(), kvp))
        return jax.lax.scan(add, nothing, (energy, ratios))[0] / energy.sum()


def _by_material(drr: Drrs) -> dict[str, Float[Array, "..."]]:
    named = drr if isinstance(drr, Mapping) else {"water": drr}
    drrs = {name: jnp.asarray(image, jnp.float32) for name, image in named.items()}
    shapes = {name: image.shape for name, image in drrs.items()}
    if not drrs or len(set(shapes.values()) - {()}) > 1:
        raise ValueError(f"give one or more materials with DRRs of one shape, not {shapes}")
    return drrs


def _quadrature(
    edges: set[float], kvp: Float[Array, ""]
) -> tuple[Float[Array, " nodes"], Float[Array, " nodes"]]:
    """Photon energies up to `kvp`, and the keV that each stands for."""
    ends = jnp.append(jnp.minimum(np.array([KEV_RANGE[0], *sorted(edges)], np.float32), kvp), kvp)
    nodes, weights = np.array(np.polynomial.legendre.leggauss(_NODES), np.float32)
    halves = jnp.diff(ends)[:, None] / 2
    return (ends[:-1, None] + halves * (nodes + 1)).ravel(), (halves * weights).ravel()


def _spread(image: Float[Array, "r c"], sigma: Setting) -> Float[Array, "r c"]:
    """A Gaussian blur of any width on a detector of any size, mirrored at the borders."""
    for _ in range(2):
        size = image.shape[1]
        frequency = np.arange(size + 1, dtype=np.float32) * np.pi / size
        # The discrete Gaussian: it stays positive however narrow it is.
        response = jnp.exp(sigma**2 * (np.cos(frequency) - 1))
        spectrum = jnp.fft.rfft(jnp.concatenate([image, image[:, ::-1]], axis=1))
        image = jnp.fft.irfft(spectrum * response)[:, :size].T.astype(jnp.float32)
    return image
