"""How the time and memory of `learn_signatures` grow with the views, on the chest CT.

Each size starts cold, so run it without a compilation cache.
"""

import functools

import jax
from common import peak_gb, record, seconds
from segmentation import setup

import jaxfluoro as jf

if __name__ == "__main__":
    (ct, camera), key, rows = setup("chest", 90), jax.random.key(0), []
    for views in (80, 400, 800):
        jax.clear_caches()
        took = seconds(functools.partial(jf.learn_signatures, ct, camera, key=key, views=views))
        rows.append(
            {"views": views, "seconds": took, "per view": took / views, "peak GB": peak_gb()}
        )
    record("segmentation_scaling", rows)
