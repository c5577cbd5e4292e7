"""The Ising lattice beside its peers: `python -m benchmarks.ising [section ...]`."""

import functools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import pljax
from benchmarks.harness import REFERENCE, report_rates, run, seconds, warm_medians
from benchmarks.thrml_peer import HAS_THRML, thrml_job
from pljax import estimators, models, samplers
from pljax.cli import BUNDLED_IMAGE
from tests import oracles

SHAPE, COUPLING = (3006, 4800), 0.5177
SITES = SHAPE[0] * SHAPE[1]
KEY = jax.random.key(0)
IMAGES = REFERENCE / "lattice"


@functools.partial(jax.jit, static_argnums=2)
def textbook(x: jax.Array, key: jax.Array, sweeps: int) -> jax.Array:
    colours = (jnp.arange(x.shape[0])[:, None] + jnp.arange(x.shape[1])) % 2

    def half(step: jax.Array, x: jax.Array) -> jax.Array:
        around = sum(jnp.roll(x, shift, axis) for shift in (1, -1) for axis in (0, 1))
        uniform = jax.random.uniform(jax.random.fold_in(key, step), x.shape)
        flips = (colours == step % 2) & (uniform < jnp.exp(-2 * COUPLING * x * around))
        return jnp.where(flips, -x, x)

    return jax.lax.fori_loop(0, 2 * sweeps, half, x)


def sweeps(_: Namespace) -> None:
    """whole calls of samplers.sample, on 3006×4800 unless stated"""

    def ours(kernel: str, shape: tuple[int, int] = SHAPE, **options: bool) -> tuple[Any, int]:
        model, count = (
            models.IsingLattice(shape, **options),
            max(250, 7 * 10**9 // math.prod(shape)),
        )
        theta = model.start() | {"coupling": COUPLING}
        job = functools.partial(samplers.sample, model, theta, key=KEY, kernel=kernel, sweeps=count)
        return job, count * model.num_sites

    x = jnp.ones(SHAPE, jnp.int8)
    jobs = {
        "metropolis": ours("metropolis"),
        "metropolis, periodic": ours("metropolis", periodic=True),
        "metropolis, with a field": ours("metropolis", field=True),
        "metropolis, 500×500": ours("metropolis", (500, 500)),
        "metropolis, 12000×12000": ours("metropolis", (12000, 12000)),
        "gibbs": ours("gibbs"),
        "textbook JAX": (lambda: textbook(x, KEY, 3), 3 * SITES),
    }
    if HAS_THRML:
        edges = np.transpose(models.IsingLattice((500, 500)).graph.all_ends())
        colours = np.indices((500, 500)).sum(0).ravel() % 2
        jobs["THRML, 500×500"] = thrml_job(edges, colours, COUPLING, 200), 200 * 500**2
    rates = report_rates(jobs)
    for peer in rates.keys() & {"textbook JAX", "THRML, 500×500"}:
        print(f"metropolis is {rates['metropolis'] / rates[peer]:.0f}× {peer}")


def process(command: list[Any], folder: str | None = None) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=folder) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def job(arguments: Namespace) -> None:
    """the whole `pljax image` process over five seeds, and later fits in one process"""
    theirs = {}
    for path in filter(Path.exists, (BUNDLED_IMAGE, IMAGES / "relief_detail.png")):
        command = [sys.executable, "-m", "pljax", "image", path, "--seed"]
        times, memory = zip(*(process([*command, str(seed)]) for seed in range(5)), strict=True)
        ours = statistics.median(times)
        print(f"{path.name}: {ours:.2f} s (at most {max(times):.2f}), {max(memory):.0f} MB")
        if arguments.published:
            with tempfile.TemporaryDirectory() as folder:
                np.savetxt(f"{folder}/image.txt", pljax.read_image(path) > 0, "%d", "\t")
                theirs[path] = process([arguments.published.resolve(), "image.txt"], folder)[0]
            print(f"  published program: {theirs[path]:.0f} s, {theirs[path] / ours:.0f}× as long")
    x = pljax.read_image(BUNDLED_IMAGE)
    model, keys = models.IsingLattice(x.shape), iter(jax.random.split(KEY, 10))
    warm = warm_medians({"ee": lambda: estimators.ee(model, x, key=next(keys))}, 9)["ee"]
    print(
        f"relief.png again: {warm:.2f} s"
        + (f", {theirs[BUNDLED_IMAGE] / warm:.0f}×" if theirs else "")
    )


def estimates(_: Namespace) -> None:
    """each estimator with its standard error, on simulated lattices at coupling 0.35"""
    for shape in ((100, 100), SHAPE, (12000, 12000)):
        model = models.IsingLattice(shape)
        x = np.asarray(samplers.sample(model, {"coupling": 0.35}, key=jax.random.key(1))[0])
        for estimator in (estimators.mple, estimators.cd, estimators.ee):

            def error(estimator: Any = estimator, model: Any = model, x: Any = x) -> float:
                fit = estimator(model, x, key=KEY)
                return (fit.theta["coupling"] - 0.35) / fit.se["coupling"]

            first, warm = seconds(error), statistics.median(seconds(error) for _ in range(3))
            times = f"first {first:5.2f} s, warm {warm:5.2f} s"
            print(
                f"{model.describe():26}{estimator.__name__:5}{times}, {error():+.1f} se", flush=True
            )


def report_accuracy(
    name: str, model: Any, x: Any, exact: dict, se: dict, seeds: int, **options: Any
) -> None:
    began = time.perf_counter()
    fits = [estimators.ee(model, x, key=jax.random.key(seed), **options) for seed in range(seeds)]
    each, converged = (time.perf_counter() - began) / seeds, sum(fit.converged for fit in fits)
    for parameter in exact:
        errors = np.array([fit.theta[parameter] - exact[parameter] for fit in fits]) / se[parameter]
        reported = np.mean([fit.mc_error[parameter] for fit in fits]) / se[parameter]
        worst_se = max(abs(fit.se[parameter] / se[parameter] - 1) for fit in fits)
        print(
            f"{name:26}{parameter:9}{converged}/{seeds} converged, error rms "
            f"{np.sqrt(np.mean(errors**2)):.2f} (reported {reported:.2f}), worst "
            f"{np.abs(errors).max():.2f}; se off by at most {worst_se:.0%}; {each:.1f} s",
            flush=True,
        )


def accuracy(_: Namespace) -> None:
    """ee against the exact MLE, in standard errors, over 20 seeds"""
    for case in json.loads((IMAGES / "cases.json").read_text()):
        x = pljax.read_image(IMAGES / case["file"])
        model = models.IsingLattice(x.shape, case["field"])
        report_accuracy(case["file"], model, x, case["mle"], case["se"], 20)
        if x.size > 10**7:
            field, se = oracles.two_phase_field(case["mle"]["coupling"], x.size, case["spin_sum"])
            exact = case["mle"] | {"field": field}, case["se"] | {"field": se}
            report_accuracy(
                f"{case['file']}, field", models.IsingLattice(x.shape, True), x, *exact, 20
            )


def critical(_: Namespace) -> None:
    """ee on tori at the critical point, against Kaufman's closed form; the larger is cut short"""
    for shape, seeds, limit in (((1000, 1200), 3, None), (SHAPE, 1, 4000)):
        model = models.IsingLattice(shape, periodic=True)
        x = samplers.sample(
            model, {"coupling": oracles.CRITICAL}, key=KEY, kernel="cluster", sweeps=60
        )
        bonds = int(model.statistics(model.start(), x[0])["coupling"])
        exact, se = oracles.torus_mle(bonds, shape)
        print(f"the exact MLE is {(exact[0] - oracles.CRITICAL) / se[0]:+.1f} se from critical")
        report_accuracy(
            model.describe(),
            model,
            x,
            {"coupling": exact[0]},
            {"coupling": se[0]},
            seeds,
            max_sweeps=limit,
        )


if __name__ == "__main__":
    run([sweeps, job, estimates, accuracy, critical], published="the authors' compiled EE program")
