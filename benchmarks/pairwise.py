"""Learning the graph of a table, beside R's glmnet: python -m benchmarks.pairwise."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import pljax
from benchmarks import pairwise_truth as cases
from benchmarks.harness import REFERENCE, run, seconds, warm_medians
from pljax import estimators, models, samplers

# IsingFit's defaults, with the log-likelihood taken from glmnet's deviance.
GLMNET = """
suppressMessages(library(glmnet))
files <- commandArgs(TRUE)
x <- as.matrix(read.csv(files[1], header = FALSE))
p <- ncol(x)
b <- matrix(0, p, p)
took <- system.time(for (i in 1:p) {
  path <- glmnet(x[, -i], x[, i], family = "binomial")
  b[i, -i] <- path$beta[, which.min(deviance(path) + path$df * (log(nrow(x)) + log(p - 1) / 2))]
})
write.table((b + t(b)) / 2 * (b != 0 & t(b) != 0), files[2], row.names = FALSE, col.names = FALSE)
cat(took[["elapsed"]])
"""


def _glmnet(x: np.ndarray, rscript: Path | None) -> tuple[float, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        script, data, result = (Path(folder, name) for name in ("loop.R", "x.csv", "weights"))
        script.write_text(GLMNET)
        np.savetxt(data, x, "%d", ",")
        took = subprocess.check_output([rscript or "Rscript", script, data, result], text=True)
        return float(took), np.loadtxt(result)


def _beside_glmnet(name: str, x: np.ndarray, arguments: argparse.Namespace, repeats: int) -> None:
    model, fits = models.PairwiseIsing(x.shape[1]), []

    def job() -> None:
        fits.append(estimators.sparse_graph(model, x))

    first, warm = seconds(job), np.median([seconds(job) for _ in range(repeats)])
    peer, weights = _glmnet(x, arguments.rscript)
    own = fits[0].theta["weights"]
    print(
        f"{name:11}{x.shape[1]:4} × {len(x):6,}: glmnet {peer:6.2f} s, first {first:5.2f} s "
        f"({peer / first:4.1f}×), warm {warm:5.2f} s ({peer / warm:4.1f}×); weights differ by "
        f"{abs(own - weights).max():.0e}, graphs by {np.sum((own != 0) != (weights != 0)) // 2}",
        flush=True,
    )


def _reference(name: str) -> np.ndarray:
    return pljax.read_table(REFERENCE / "mrf" / f"{name}.csv.gz").to_numpy()


def speed(arguments: argparse.Namespace) -> None:
    """`sparse_graph` beside a loop over glmnet"""
    random = np.random.default_rng(0)
    traits = random.normal(size=(4000, 4)) + random.normal(size=(4000, 1))
    items = np.repeat(traits, 20, 1) + random.logistic(size=(4000, 80)) > random.normal(1, 1.5, 80)
    tables = {name: _reference(name) for name in ("ising_p100", "ability", "housevotes")}
    for name, x in (tables | {"four traits": items.astype(int)}).items():
        _beside_glmnet(name, x, arguments, 3)


def large(arguments: argparse.Namespace) -> None:
    """the same at 300 variables, where glmnet takes minutes"""
    _beside_glmnet("ising_p300", _reference("ising_p300"), arguments, 1)


def reference(_: argparse.Namespace) -> None:
    """largest differences in the continuous cases that the tests leave out"""
    for case in json.loads((REFERENCE / "mrf" / "cases.json").read_text())["cases"]:
        if "population_linear" not in case["id"] and case["id"] != "continuous_p16":
            continue
        model, theta = cases.continuous(case)
        x, weights = (
            (_reference(case["id"]), None) if "data" in case else cases.population(model, theta)
        )
        for name, estimator in cases.METHODS.items():
            fit = estimator(model, x, row_weights=weights, rule=None)
            expected = case["expected"].get(name) or {
                "theta": cases.by_node(theta),
                "se": np.sqrt(case["expected"][f"{name}_asymptotic_variance"]),
            }
            gap = abs(cases.by_node(fit.theta) - expected["theta"]).max()
            ratio = abs(cases.by_node(fit.se) / expected["se"] - 1).max()
            print(f"{case['id']:44}{name:12} θ {gap:.0e}, errors {ratio:.0e} of theirs")


def _ring(size: int, random: np.random.Generator) -> np.ndarray:
    """Signs on a ring with a chord across from each node, so that all have three neighbours."""
    signs = np.roll(np.eye(size), 1, 1) + np.eye(size, k=size // 2)
    signs = signs * random.choice([-1, 1], signs.shape)
    return signs + signs.T


def _ising(size: int, rows: int, seed: int, coupling: float = 0.3) -> tuple[Any, ...]:
    model = models.PairwiseIsing(size, (-1, 1))
    weights = coupling * _ring(size, np.random.default_rng(seed))
    theta = {"weights": weights, "thresholds": np.zeros(size)}
    x = samplers.sample(model, theta, key=jax.random.key(seed), draws=rows, sweeps=20)
    return model, weights, np.asarray(x)


def _errors(found: np.ndarray, truth: np.ndarray) -> tuple[int, int]:
    """Edges that are missed, and false ones."""
    found, truth = (np.reshape(v, (len(v), len(v), -1)).any(2) for v in (found, truth))
    return np.sum(truth & ~found) // 2, np.sum(found & ~truth) // 2


def memory(_: argparse.Namespace) -> None:
    """1,000 variables × 20,000 rows; run alone, for the peak of memory"""
    model, truth, x = _ising(1000, 20_000, 0)
    began = time.perf_counter()
    fit = estimators.sparse_graph(model, x)
    took, (missed, false) = time.perf_counter() - began, _errors(fit.theta["weights"], truth)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak /= 2**30 if sys.platform == "darwin" else 2**20
    print(f"{took:.0f} s, {peak:.2f} GB; {fit.message}; {missed} of 1,500 missed, {false} false")


def resampling(_: argparse.Namespace) -> None:
    """a hundred bootstrap fits of 16 items"""
    x, compiled = _reference("ability"), []
    model, key = models.PairwiseIsing(16), jax.random.key(0)
    warm_medians({"fit": lambda: estimators.sparse_graph(model, x)}, 1)
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, took, **_: compiled.extend([took] * ("backend_compile" in event))
    )
    took = seconds(
        lambda: estimators.bootstrap(estimators.sparse_graph, model, x, key=key, resamples=100)
    )
    print(f"{took:.1f} s, of which {sum(compiled):.2f} s in compiling, after one fit")


def recovery(arguments: argparse.Namespace) -> None:
    """the rows that RISE needs for the exact graph, with three neighbours at ±0.3"""
    sizes, most, needed = [8, 16, 32, 64, 128], 2048, []

    def least_rows(size: int, seed: int) -> int:
        model, truth, x = _ising(size, most, seed)
        low, high = 0, most
        while high - low > 32:
            rows = (low + high) // 2
            penalty = estimators.l1(0.4 * np.sqrt(np.log(size**2 / 0.05) / rows))
            options = {"row_weights": np.arange(most) < rows, "penalty": penalty, "threshold": 0.15}
            exact = not any(_errors(estimators.giso(model, x, **options).theta["weights"], truth))
            low, high = (low, rows) if exact else (rows, high)
        return high

    for size in sizes:
        needed.append([least_rows(size, seed) for seed in range(9)])
        print(f"{size:4} variables: {np.mean(needed[-1]):.0f} rows", flush=True)
    means, line = np.mean(needed, 1), np.polyfit(np.log(sizes), np.mean(needed, 1), 1)
    fitted = np.corrcoef(np.log(sizes), means)[0, 1] ** 2
    print(f"rows ≈ {line[0]:.0f} log p {line[1]:+.0f}, with R² = {fitted:.3f}")
    from pljax.plots import new_figure

    figure = new_figure(5)
    axes = figure.subplots()
    axes.errorbar(sizes, means, np.std(needed, 1, ddof=1) / 3, fmt="o")
    axes.plot(sizes, np.polyval(line, np.log(sizes)))
    axes.set(xscale="log", xlabel="variables", ylabel="rows for the exact graph", ylim=0)
    figure.savefig(plot := arguments.plot or Path(tempfile.gettempdir(), "recovery.png"))
    print(f"plotted in {plot}")


def continuous(_: argparse.Namespace) -> None:
    """root mean square errors at degree 2 on [−0.5, 1.5]: 8 variables, 10,000 rows, 5 data sets"""
    model, random = models.PairwiseContinuous(8, 2, (-0.5, 1.5)), np.random.default_rng(0)
    for coupling in 0.5, 1.0, 1.5:
        errors: dict[str, list[Any]] = {}
        for seed in range(5):
            edges = coupling * _ring(8, random)[..., None, None] * np.array([[1, 0], [0, -0.3]])
            nodes = random.normal(0, 0.3, (8, 2)) - edges.sum(1) @ [0.5, 0.58]
            theta = {"nodes": nodes, "edges": edges}
            x = samplers.sample(model, theta, key=jax.random.key(seed), draws=10_000, sweeps=30)
            cut = {"threshold": coupling * 0.7}
            fits = {
                "giso": estimators.giso(model, x),
                "mple": estimators.mple(model, x),
                "giso, threshold": estimators.giso(model, x, **cut),
                "… second stage": estimators.giso(model, x, nodes="regression", **cut),
            }
            for name, fit in fits.items():
                squares = [np.mean((fit.theta[key] - theta[key]) ** 2) for key in theta]
                errors.setdefault(name, []).append(squares)
        for name, squares in errors.items():
            nodes, edges = np.mean(squares, 0) ** 0.5
            print(
                f"coupling {coupling}, {name:16}: nodes {nodes:.3f}, edges {edges:.3f}", flush=True
            )


def missing(_: argparse.Namespace) -> None:
    """20 variables and 30 edges, 2,000 rows, a fifth of the cells missing; 5 data sets"""
    results: dict[str, list[Any]] = {}
    for seed in range(5):
        model, truth, x = _ising(20, 2000, seed)
        seen = np.random.default_rng(seed).random(x.shape) > 0.2
        fits = {
            "all cells": estimators.sparse_graph(model, x),
            "imputed": estimators.sparse_graph(model, x, observed=seen),
            "rows dropped": estimators.sparse_graph(model, x, observed=seen, missing="drop"),
        }
        for name, fit in fits.items():
            weights = fit.theta["weights"]
            slope = np.sum(weights * truth) / np.sum(truth**2)
            results.setdefault(name, []).append([*_errors(weights, truth), slope])
    for name, rows in results.items():
        missed, false, slope = np.mean(rows, 0)
        print(
            f"{name:13}: {missed:.1f} missed, {false:.1f} false, weights {slope:.2f} of the truth"
        )


if __name__ == "__main__":
    sections = [memory, speed, large, resampling, reference, recovery, continuous, missing]
    run(sections, rscript="an Rscript that has glmnet", plot="where to save the plot of recovery")
