import jax.numpy as jnp
import numpy as np
from scipy.signal import correlate2d

from jaxfluoro.similarity.templates import best_shifts, shifted_spectra, template_spectra


def test_the_best_allowed_shift_is_that_of_a_direct_correlation():
    random = np.random.default_rng(0)
    templates, image = random.normal(size=(5, 6, 6)), random.normal(size=(12, 12))
    allowed = random.random(36) < 0.7
    spectra = template_spectra(jnp.float32(templates)), shifted_spectra(jnp.float32(image))
    scores, shifts = best_shifts(*spectra, jnp.asarray(allowed))
    direct = [correlate2d(image, template, "valid")[:6, :6].T.ravel() for template in templates]
    direct = np.where(allowed, direct, -1)
    np.testing.assert_allclose(scores, direct.max(1), atol=1e-4)
    np.testing.assert_array_equal(shifts, direct.argmax(1))
