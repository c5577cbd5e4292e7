"""Fields on networks: `python -m benchmarks.graphs [section ...]`."""

import functools
import itertools
import resource
import warnings
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import pljax
from benchmarks import graph_truth
from benchmarks.harness import report_rates, run, seconds, warm_medians
from benchmarks.random_graphs import KINDS, community, geometric, scale_free
from benchmarks.thrml_peer import HAS_THRML, thrml_job
from pljax import estimators, models, samplers
from pljax.estimators.adaptive import SCHEMES
from pljax.samplers.colouring import greedy_colours

KEY = jax.random.key(0)
NODES, REPLICATES = 500, 1000
# Couplings are multiples of `graph_truth.threshold`, in tanh.
USUAL = [(kind, degree, (0.5, 1, 1.5)) for kind, degree in itertools.product(KINDS, (4, 16))]
DENSE = [(geometric, 48, (1, 3.5))]


def settings(graphs: list[Any]) -> Iterator[tuple[str, np.ndarray, Any, np.ndarray]]:
    for kind, degree, multiples in graphs:
        edges = kind(NODES, degree, np.random.default_rng(2027))
        couplings = np.arctanh(np.multiply(multiples, graph_truth.threshold(edges)))
        yield f"{kind.__name__} | {degree}", edges, models.IsingGraph(edges, NODES), couplings


def outcome(fit: pljax.Fit) -> tuple[Any, Any, Any]:
    return fit.theta["coupling"], fit.se["coupling"], fit.converged


@jax.jit
def plain_fits(model: models.IsingGraph, draws: np.ndarray) -> Any:
    return jax.lax.map(lambda x: outcome(estimators.mple(model, x)), draws)


def accuracy(_: Namespace) -> None:
    """mean squared error relative to mple's, and coverage, on 500 nodes"""
    print("graph | degree | coupling | adaptive_pl | MLE | converged | covered | covered by mple")
    gains = []
    for name, edges, model, couplings in settings(USUAL + DENSE):
        likelihood = graph_truth.Likelihood(model, edges, 1.6 * couplings[-1])
        for coupling in couplings:
            draws = graph_truth.draws(model, coupling, REPLICATES)
            with warnings.catch_warnings(action="ignore", category=pljax.ConvergenceWarning):
                adaptive = [outcome(estimators.adaptive_pl(model, x)) for x in draws]
            found, errors, converged = np.stack(
                [plain_fits(model, draws), np.transpose(adaptive)], 1
            )
            best, done = (
                likelihood.estimates(graph_truth.agreements(edges, draws)),
                converged.all(0),
            )
            misses = (np.array([*found, best]) - coupling)[:, done] ** 2
            covered = np.mean(misses[:2] < (1.96 * errors[:, done]) ** 2, 1)
            ratios = misses.mean(1) / misses[0].mean()
            noise = np.std(misses[1] - ratios[1] * misses[0]) / misses[0].mean() / done.sum() ** 0.5
            gains.append(1 - ratios[1:])
            print(
                f"{name} | {coupling:.3f} | {ratios[1]:.2f} ± {noise:.2f} | {ratios[2]:.2f} | "
                f"{done.mean():.1%} | {covered[1]:.1%} | {covered[0]:.1%}",
                flush=True,
            )
    ours, best = np.transpose(gains)[:, np.isfinite(gains).all(1)]
    print(f"gap closed: {ours.sum() / best.sum():.0%}; median {np.median(ours / best):.0%}")


def schemes(_: Namespace) -> None:
    """mean squared error of the fixed schemes, relative to mple's"""
    for name, _edges, model, (coupling,) in settings([(kind, 4, (1,)) for kind in KINDS]):
        draws = graph_truth.draws(model, coupling, REPLICATES)
        plain = np.mean((plain_fits(model, draws)[0] - coupling) ** 2)
        for scheme in SCHEMES[1:]:
            fit = functools.partial(estimators.adaptive_pl, model, scheme=scheme)
            found = jax.lax.map(lambda x, fit=fit: fit(x).theta["coupling"], draws)
            print(f"{name} | {scheme} | {np.mean((found - coupling) ** 2) / plain:.2f}", flush=True)


def speed(_: Namespace) -> None:
    """warm fits with standard errors, on the graphs of `accuracy`"""
    ratios = []
    for name, _edges, model, couplings in settings(USUAL):
        for coupling in couplings:
            x = samplers.sample(model, {"coupling": coupling}, key=KEY, sweeps=100)[0]
            ee = functools.partial(estimators.ee, model, x, key=KEY)
            adaptive = functools.partial(estimators.adaptive_pl, model, x)
            times = warm_medians({"ee": ee, "adaptive_pl": adaptive}, 3)
            ratios.append(times["ee"] / times["adaptive_pl"])
            print(f"{name} | {coupling:.3f} | {times['ee']:.3f} s | {times['adaptive_pl']:.3f} s")
    print(f"ee takes {np.mean(ratios):.1f}× as long: from {min(ratios):.1f}× to {max(ratios):.1f}×")


def logistic_regression(edges: np.ndarray, x: np.ndarray) -> Any:
    from sklearn.linear_model import LogisticRegression

    first, second = edges.T
    around = np.bincount(first, x[second], len(x)) + np.bincount(second, x[first], len(x))
    return LogisticRegression(C=np.inf).fit(2 * around[:, None], x).coef_


def large(_: Namespace) -> None:
    """seconds on scale-free graphs of degree 10, with a field, and with the edges shuffled"""
    for nodes in (200_000, 2_000_000):
        rng = np.random.default_rng(1)
        edges = rng.permutation(scale_free(nodes, 10, rng))
        build = functools.partial(models.IsingGraph, edges, nodes, field=True)
        model, theta = build(), {"coupling": 0.03, "field": 0.02}
        sweeps = functools.partial(
            samplers.sample, model, theta, key=KEY, kernel="gibbs", sweeps=10
        )
        print(
            f"{len(edges):,} edges\n{'colouring, compiling and 10 sweeps':40}{seconds(sweeps):7.2f}"
        )
        x = np.asarray(sweeps()[0])
        jobs = {
            "building the model": build,
            "mple": functools.partial(estimators.mple, model, x),
            "mple with standard errors": lambda model=model, x=x: estimators.mple(model, x).se,
            "adaptive_pl with standard errors": functools.partial(estimators.adaptive_pl, model, x),
            "scikit-learn with its design": functools.partial(logistic_regression, edges, x),
            "10 sweeps": sweeps,
        }
        first = {name: seconds(job) for name, job in jobs.items()}
        for name, warm in warm_medians(jobs, 3).items():
            print(f"{name:40}{first[name]:7.2f} first{warm:7.3f} warm")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB")


def sweeps(_: Namespace) -> None:
    """Gibbs sweeps on 10,000 nodes of degree 10, with the same colouring"""
    nodes, count = 10_000, 300
    for kind in (scale_free, community, geometric):
        edges = kind(nodes, 10, np.random.default_rng(1))
        model, theta = models.IsingGraph(edges, nodes), {"coupling": 0.05}
        job = functools.partial(
            samplers.sample, model, theta, key=KEY, kernel="gibbs", sweeps=count
        )
        jobs = {kind.__name__: (job, count * nodes)}
        if HAS_THRML:
            colours = greedy_colours(nodes, *edges.T)
            jobs["THRML"] = thrml_job(edges, colours, 0.05, count), count * nodes
        rates = list(report_rates(jobs).values())
        print(f"ratio {rates[0] / rates[-1]:.1f}")


if __name__ == "__main__":
    run([accuracy, schemes, speed, large, sweeps])
