"""Potts and custom fields beside their peers: `python -m benchmarks.fields [section ...]`."""

import ctypes
import functools
import subprocess
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import report_rates, run, seconds, warm_medians
from pljax import estimators, models, samplers

SIDE, COUPLING = 1000, 0.8
SHAPE = (SIDE, SIDE)
POTTS, THETA = models.PottsLattice(SHAPE, 3), {"coupling": np.full(2, COUPLING)}
KEY = jax.random.key(0)
MRF2D = """
x <- unname(as.matrix(read.table(commandArgs(TRUE))))
cat(system.time(mrf2d::fit_pl(x, mrf2d::mrfi(1), "oneeach"))[["elapsed"]])
"""


def potts_image() -> np.ndarray:
    return np.asarray(samplers.sample(POTTS, THETA, key=KEY, kernel="gibbs", sweeps=200)[0])


def fits(arguments: Namespace) -> None:
    """three labels on 1000×1000, one coupling an offset"""
    x = potts_image()
    jobs = {
        "mple": lambda: estimators.mple(POTTS, x),
        "mple and its se": lambda: estimators.mple(POTTS, x).se,
        "cd": lambda: estimators.cd(POTTS, x, key=KEY),
        "ee": lambda: estimators.ee(POTTS, x, key=KEY),
    }
    warm = {}
    for name, job in jobs.items():
        first = seconds(job)
        warm[name] = float(np.median([seconds(job) for _ in range(7 if "mple" in name else 1)]))
        print(f"{name:16} first {first:6.2f} s, warm {warm[name]:7.3f} s", flush=True)
    if arguments.rscript:
        with tempfile.NamedTemporaryFile() as file:
            np.savetxt(file.name, x, "%d")
            theirs = float(subprocess.check_output([arguments.rscript, "-e", MRF2D, file.name]))
        print(f"mrf2d fit_pl: {theirs:.1f} s, {theirs / warm['mple']:.0f}× as long as mple")


def compiled_gibbs(x: np.ndarray, sweeps: int) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("gibbs.c"), f"{folder}/gibbs.so"
        flags = "-O3", "-march=native", "-shared", "-fPIC"
        subprocess.run(["cc", *flags, source, "-o", library, "-lm"], check=True)
        sweep = ctypes.CDLL(library).sweep
    return lambda: sweep(x.ctypes, SIDE, ctypes.c_double(COUPLING), sweeps)


def sweeps(_: Namespace) -> None:
    """Potts Gibbs sweeps, three labels on 1000×1000"""
    ours = functools.partial(samplers.sample, POTTS, THETA, key=KEY, kernel="gibbs", sweeps=200)
    theirs = compiled_gibbs(potts_image().copy(), 20)
    rates = report_rates({"pljax": (ours, 200 * SIDE**2), "C loop": (theirs, 20 * SIDE**2)})
    print(f"{rates['pljax'] / rates['C loop']:.1f}×")


def local_field(theta: Any, x: jax.Array, inputs: Any = 1) -> jax.Array:
    padded = jnp.pad(x, 1)
    around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    return theta["coupling"] * around + theta["field"] * inputs


@jax.jit
@jax.value_and_grad
def objective_by_hand(theta: Any, x: jax.Array, inputs: Any = 1) -> jax.Array:
    return jax.nn.softplus(-2 * x * local_field(theta, x, inputs)).mean()


@jax.jit
def gibbs_by_hand(theta: Any, x: jax.Array, key: jax.Array, inputs: Any = 1) -> jax.Array:
    colours = jnp.indices(x.shape).sum(0) % 2

    def half(step: jax.Array, x: jax.Array) -> jax.Array:
        up = jax.random.bernoulli(
            jax.random.fold_in(key, step), jax.nn.sigmoid(2 * local_field(theta, x, inputs))
        )
        return jnp.where(colours == step % 2, jnp.where(up, 1, -1).astype(x.dtype), x)

    return jax.lax.fori_loop(0, 40, half, x)


def custom(_: Namespace) -> None:
    """an Ising model on 1000×1000, through Custom.local and by hand in unpacked JAX"""
    theta = {"coupling": jnp.float32(0.3), "field": jnp.float32(0.1)}
    model = models.Custom.local(
        theta,
        SHAPE,
        pair=lambda t, a, b, k, *_: t["coupling"] * a * b,
        site=lambda t, a, u=1: t["field"] * a * u,
    )
    x = jnp.ones(SHAPE, jnp.int8)
    objective = jax.jit(jax.value_and_grad(estimators.pseudo_likelihood, 1))
    sweeps = functools.partial(samplers.sample, model, theta, key=KEY, kernel="gibbs", sweeps=20)
    for case, inputs in (("no inputs", None), ("an input a site", jax.random.normal(KEY, SHAPE))):
        extra = () if inputs is None else (inputs,)
        x = gibbs_by_hand(theta, x, KEY, *extra)
        contests = {
            "20 Gibbs sweeps": {
                "ours": functools.partial(sweeps, inputs=inputs),
                "theirs": functools.partial(gibbs_by_hand, theta, x, KEY, *extra),
            },
            "objective and gradient": {
                "ours": functools.partial(objective, model, theta, x, inputs=inputs),
                "theirs": functools.partial(objective_by_hand, theta, x, *extra),
            },
        }
        for name, jobs in contests.items():
            ours, theirs = (1e3 * time for time in warm_medians(jobs, 15).values())
            print(f"{name:24}{case:17}{ours:6.1f} ms, by hand {theirs:6.1f}: {ours / theirs:.2f}×")


def coverage(_: Namespace) -> None:
    """the share of 1,000 simulations in which the nominal 95% interval holds the truth"""
    cases = [
        (models.IsingLattice((64, 64), field=True), {"coupling": 0.35, "field": 0.05}),
        (models.PottsLattice((40, 40), 3), {"coupling": np.array([0.9, 0.6])}),
    ]
    for model, theta in cases:
        images = np.asarray(
            samplers.sample(model, theta, key=KEY, draws=1000, kernel="local", sweeps=500)
        )
        truth = np.hstack(list(theta.values()))
        for estimator in (estimators.mple, estimators.cd, estimators.ee):
            found = [estimator(model, x, key=jax.random.key(i)) for i, x in enumerate(images, 1)]
            frames = np.array([fit.to_frame()[["estimate", "se"]] for fit in found])
            covered = np.mean(np.abs(frames[..., 0] - truth) < 1.96 * frames[..., 1], 0)
            shares = ", ".join(
                f"{name} {share:.1%}" for name, share in zip(found[0].names, covered, strict=True)
            )
            converged = sum(fit.converged for fit in found)
            print(
                f"{model.describe():20}{estimator.__name__:5}{converged} converged; {shares}",
                flush=True,
            )


if __name__ == "__main__":
    run([fits, sweeps, custom, coverage], rscript="an Rscript that has mrf2d")
