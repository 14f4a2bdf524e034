"""A study's checksum tells apart whatever could change its rows, and nothing else."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxfluoro as jf
from jaxfluoro.batch.checksum import checksum

OBJECTIVE = """
POWER = {power}

def penalty(x):
    return jnp.{outer}(x) ** POWER if x.ndim else penalty(x[None])

class Own(jf.AbstractObjective):
    scale: float = eqx.field(static=True, default={scale})

    def loss(self, drr, fixed):
        return self.scale * penalty(drr {sign} fixed.image).mean()
"""


def own(power=2, outer="abs", scale=1.0, sign="-"):
    names = {"jf": jf, "jnp": jnp, "eqx": eqx, "__name__": "__main__"}
    exec(OBJECTIVE.format(power=power, outer=outer, scale=scale, sign=sign), names)
    return names["Own"]()


def scaled(factor):
    return lambda x: factor * x


class Settings:
    def __init__(self, **values):
        vars(self).update(values)

    def method(self):
        return self


def different():
    optimizers = [
        optax.adam(0.2),
        optax.adam(0.1),
        optax.adam(0.2, b1=0.8),
        optax.adam(0.2, nesterov=True),
        optax.adamw(0.2),
        optax.sgd(0.2),
        optax.sgd(0.2, momentum=0.9),
        optax.rmsprop(0.2),
        optax.lbfgs(),
        optax.lbfgs(memory_size=5),
        optax.adam(optax.cosine_decay_schedule(0.2, 50)),
        optax.adam(optax.cosine_decay_schedule(0.2, 60)),
        optax.chain(optax.clip(1.0), optax.adam(0.2)),
        optax.chain(optax.adam(0.2), optax.clip(1.0)),
        *(optax.inject_hyperparams(optax.adam)(rate) for rate in (0.1, 0.2)),
        *(optax.MultiSteps(optax.adam(0.2), count) for count in (2, 3)),
    ]
    wrappers = (lambda f: f, jax.jit, jax.vmap, jax.grad, eqx.filter_jit, jax.custom_jvp)
    return [
        *map(jf.Optax, optimizers),
        *(own(), own(power=3), own(outer="sin"), own(scale=2.0), own(sign="+")),
        *(wrap(scaled(factor)) for wrap in wrappers for factor in (1.0, 2.0)),
        *(scaled(np.arange(2000.0) == place) for place in (900, 901)),
        *(functools.partial(jnp.clip, max=top) for top in (1, 2)),
        *(Settings(words={"a", "b", word}).method for word in "cd"),
        *(jnp.sin, jnp.cos, np.sin, np.cos, jax.nn.relu, jnp.float32, jnp.float16),
        *(np.zeros((2, 3)), np.zeros((3, 2)), np.zeros((2, 3), int)),
        *(jax.random.key(0), jax.random.key(1)),
        *(jf.LocalNCC(), jf.LocalNCC(detail=3.0), jf.NCC(), jf.Search(), jf.Search(mm=3)),
    ]


def test_checksums_differ_and_are_the_same_in_another_process():
    ours = list(map(checksum, different()))
    assert len(set(ours)) == len(ours)
    code = "from test_checksum import *; print(*map(checksum, different()))"
    other = subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parent,
        env=os.environ | {"PYTHONHASHSEED": "1"},
        capture_output=True,
        check=True,
        text=True,
    )
    assert other.stdout.split() == ours


def test_use_does_not_change_a_checksum():
    values = own(), jax.jit(scaled(2.0)), optax.adam(0.2)
    before = checksum(values)
    values[0].loss(jnp.ones(2), Settings(image=jnp.ones(2)))
    values[1](1.0)
    values[2].init(jnp.ones(2))
    assert checksum(values) == before


# Version 0.1.0 gave these checksums to the study below. Its numbers are exact in float32.
OLD = {"plain": "hc754c76faea4a69e", "optax": "h06779b98ddc65c85"}
COLUMNS = "name,ok,status,score,predicted_error_mm,start_mtre_mm,mtre_mm,mrpd_mm," + ",".join(
    f"pose_{row}{column}" for row in range(3) for column in range(4)
)


def study(path, stored=None, brightness=1, limits=(0, 0, 0), **options):
    if stored:
        path.write_text(f"{COLUMNS},inputs\na,True,OK,0.5{',0' * 16},{stored}\n")
    volume = jf.Volume(np.ones((4, 4, 4)), np.eye(4), "attenuation")
    camera = jf.Camera(jnp.float32([[64, 0, 4, 256], [0, 64, 4, 256], [0, 0, 1, 64]]), (8, 8))
    xray = jf.Xray(brightness * np.eye(8), camera.within(*limits))
    trial = jf.batch.Trial("a", xray, jf.Pose.identity())
    return jf.batch.study(path, volume, [trial], progress=False, search=None, **options)


def test_a_study_goes_on_only_with_the_same_optimizer(tmp_path, monkeypatch):
    runs, path = [], tmp_path / "a.csv"
    monkeypatch.setattr("jaxfluoro.batch.studies._register_all", lambda *_: [runs.append(1)])
    monkeypatch.setattr("jaxfluoro.batch.studies._outcome", lambda *_: {"score": len(runs)})
    for _ in range(2):
        assert study(path, solver=jf.Optax(optax.adam(0.2)))[0]["score"] == 1
    with pytest.raises(ValueError, match="or option"):
        study(path, solver=jf.Optax(optax.adam(0.1)))


def test_a_table_of_the_first_release_is_resumed(tmp_path):
    path, solver = tmp_path / "a.csv", jf.Optax(optax.adam(0.2))
    assert study(path, OLD["plain"])[0]["score"] == 0.5
    assert study(path, OLD["plain"], limits=(2, 10, 0.01))[0]["score"] == 0.5  # as DICOM now gives
    with pytest.raises(ValueError, match="another volume, X-ray"):
        study(path, OLD["plain"], brightness=2)
    with pytest.raises(ValueError, match="optax optimizer.*trust_old_rows=True"):
        study(path, OLD["optax"], solver=solver)
    assert study(path, OLD["optax"], solver=solver, trust_old_rows=True)[0]["score"] == 0.5
    with pytest.raises(ValueError, match="another volume, X-ray"):
        study(path, checksum(1), trust_old_rows=True)
