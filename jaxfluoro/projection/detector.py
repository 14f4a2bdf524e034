"""From line integrals to a realistic, simulated X-ray."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from ..geometry.checks import is_traced
from ..geometry.volume import WATER

type Setting = int | float | Float[ArrayLike, ""]

# The mass attenuation of water in cm^2/g, after NIST's tables (Hubbell and Seltzer).
_KEV = np.array([20, 30, 40, 50, 60, 80, 100, 150], np.float32)
_WATER = np.array([0.8096, 0.3756, 0.2683, 0.2269, 0.2059, 0.1837, 0.1707, 0.1505], np.float32)
# The tube's filter, as mm of water: about 3 mm of aluminum at these energies.
_FILTER = 15.0
_ENERGIES = 12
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

    All tissue is taken to harden the beam as water does.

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

    @eqx.filter_jit
    def __call__(
        self, drr: Float[ArrayLike, "rows columns"], *, key: PRNGKeyArray | None
    ) -> Float[Array, "rows columns"]:
        """The signal as a fraction of that in air, for a DRR of attenuation in 1/mm.

        With `key=None` there is no photon noise, and the result is differentiable.
        """
        primary = self.transmission(drr)
        # Only what the body stops can scatter, and only what is left of that gets out.
        scattered = _spread(primary * (1 - primary), self.scatter_width * max(primary.shape))
        signal = jnp.maximum(_spread(primary, self.blur) + self.scatter * scattered, 0)
        if key is None:
            return signal
        counts = jax.random.poisson(key, signal * self.photons, dtype=jnp.int32)
        return counts.astype(jnp.float32) / jnp.float32(self.photons)

    def transmission(self, drr: Float[ArrayLike, "*s"]) -> Float[Array, "*s"]:
        """The fraction of the beam's energy that passes straight through, for Kramers' spectrum."""
        steps = (np.arange(_ENERGIES, dtype=np.float32) + 0.5) / _ENERGIES
        kev = _KEV[0] + (self.kvp - _KEV[0]) * steps
        per_mm = jnp.exp(jnp.interp(jnp.log(kev), np.log(_KEV), np.log(_WATER))) / 10
        energy = (self.kvp - kev) * jnp.exp(-_FILTER * per_mm)
        water = jnp.asarray(drr, jnp.float32) / WATER
        passed = sum(energy[band] * jnp.exp(-per_mm[band] * water) for band in range(_ENERGIES))
        return (passed / energy.sum()).astype(jnp.float32)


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
