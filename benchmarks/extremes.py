"""Hüsler-Reiss fits beside HRClusterpath and graphicalExtremes: python -m benchmarks.extremes.

The peers are timed if --rscript names an Rscript that can load them.
"""

import argparse
import json
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.harness import REFERENCE, run, seconds, warm_medians
from pljax import estimators, extremes, models, samplers

CASES = REFERENCE / "husler_reiss"


def in_r(
    arguments: argparse.Namespace, call: str, shown: str, **matrices: np.ndarray
) -> list[float]:
    """The seconds and CPU seconds that `fit <- call` takes, and then the numbers `shown`."""
    with tempfile.TemporaryDirectory() as folder:
        lines = ["for (name in c('igraph', 'glmnet', 'HRClusterpath')) loadNamespace(name)"]
        for name, matrix in matrices.items():
            np.savetxt(Path(folder, name), matrix)
            lines.append(f"{name} <- unname(as.matrix(read.table('{name}')))")
        lines += [
            f"took <- system.time(fit <- {call})",
            f"cat(sprintf('%.9f', c(took[[3]], took[[1]], {shown})))",
        ]
        command = [arguments.rscript, "-e", "; ".join(lines)]
        return list(map(float, subprocess.check_output(command, cwd=folder, text=True).split()))


def first_call(estimator: str, size: int, **options: Any) -> float:
    """Seconds in a new process, from after `import pljax`."""
    script = (
        "import pickle, sys, time, pljax; options = pickle.load(sys.stdin.buffer); "
        f"began = time.perf_counter(); pljax.estimators.{estimator}("
        f"pljax.models.HuslerReiss({size}), **options); print(time.perf_counter() - began)"
    )
    return float(
        subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(options))
    )


def timed(estimator: str, size: int, **options: Any) -> tuple[Any, float]:
    def job() -> Any:
        return getattr(estimators, estimator)(models.HuslerReiss(size), **options)

    warm = warm_medians({"": job}, 3)[""]
    first, began = first_call(estimator, size, **options), time.process_time()
    fit, cpu = job(), time.process_time() - began
    print(f"  pljax {warm:.3f} s warm, {cpu:.3f} CPU s, {first:.2f} s at first")
    return fit, warm


def draws(precision: np.ndarray, rows: int, seed: int = 0) -> np.ndarray:
    model, key = models.HuslerReiss(len(precision)), jax.random.key(seed)
    return np.asarray(samplers.sample(model, {"precision": precision}, key=key, draws=rows))


def block_model(size: int, clusters: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    random, labels = np.random.default_rng(seed), np.arange(size) * clusters // size
    between = random.uniform(0.15, 0.85, (clusters, clusters))
    blocks = between + between.T + np.diag(random.uniform(1, 3, clusters))
    return extremes.blocks_to_precision(-blocks, labels), labels


def scale_free_model(size: int) -> np.ndarray:
    """Each variable joins two earlier ones, in proportion to their degrees."""
    random, joins = np.random.default_rng(0), np.zeros((size, size))
    joins[0, 1] = joins[1, 0] = 3
    for node in range(2, size):
        degrees = np.count_nonzero(joins, 1)
        others = random.choice(size, 2, replace=False, p=degrees / degrees.sum())
        joins[node, others] = joins[others, node] = random.uniform(2, 5, 2)
    return extremes.blocks_to_precision(-joins, range(size))


def squared(arguments: argparse.Namespace) -> None:
    """The squared penalty on the reference case of 60 variables, each strength from a cold start"""
    cases = json.loads((CASES / "cases.json").read_text())["cases"]
    case = next(case for case in cases if case["id"] == "block_d60")
    files = case["gamma"], case["squared"]["weights"]
    variogram, weights = (np.loadtxt(CASES / name, delimiter=",") for name in files)
    for strength in (row["lambda"] for row in case["squared"]["path"][:2]):
        print(f"λ = {strength:g}")
        options = {"variogram": variogram, "fusion_weights": weights, "strengths": strength}
        fit, warm = timed("clusterpath", 60, squared=True, **options)
        if arguments.rscript:
            call = f"HRClusterpath::HR_Clusterpath_hierarchy(G, {strength}, W_cluster = W)"
            took, _, value = in_r(
                arguments, call, "fit$results[[1]]$likelihood", G=variogram, W=weights
            )
            excess = value - fit.path.objective[0]
            print(
                f"  HRClusterpath {took:.1f} s ({took / warm:.0f}×), {excess:.1e} above the optimum"
            )


def _beside_eglearn(arguments: argparse.Namespace, strengths: tuple[float, ...]) -> None:
    x = draws(scale_free_model(100), 1000)
    fit, warm = timed("sparse_graph", 100, x=x, strengths=strengths)
    print("  edges", fit.path.details["graph"].sum((1, 2)) // 2)
    if arguments.rscript:
        call = f"graphicalExtremes::eglearn(x, rholist = c{strengths})"
        took, cpu, *edges = in_r(arguments, call, "sapply(fit$graph, igraph::ecount)", x=x)
        print(f"  eglearn {took:.1f} s ({took / warm:.0f}×), {cpu:.1f} CPU s")
        print("  edges", np.array(edges, int))


def eglearn(arguments: argparse.Namespace) -> None:
    """Neighbourhood selection on 100 variables and 1,000 extreme rows, at the peer's strengths"""
    _beside_eglearn(arguments, (0.1, 0.15, 0.19, 0.205))


def dense(arguments: argparse.Namespace) -> None:
    """The same, down to a strength at which most pairs are joined"""
    _beside_eglearn(arguments, (0.01, 0.02, 0.04, 0.06, 0.1, 0.2))


def _whole_path(size: int) -> None:
    precision, labels = block_model(size, 5)
    x = draws(precision, 20 * size)
    began, cpu = time.perf_counter(), time.process_time()
    path = estimators.clusterpath(models.HuslerReiss(size), x).path
    assert path is not None and path.details is not None
    print(
        f"{size}: {time.perf_counter() - began:.1f} s ({time.process_time() - cpu:.1f} CPU s) "
        f"for {len(path.strengths)} strengths, largest gap {path.details['gap'].max():.1e}\n"
        f"  clusters {path.details['num_clusters']}, chosen {path.labels[path.chosen].max() + 1} "
        f"of {labels.max() + 1}"
    )


def paths(_: argparse.Namespace) -> None:
    """Default paths from 20·d draws of five blocks"""
    for size in 60, 200:
        _whole_path(size)


def large(_: argparse.Namespace) -> None:
    """The same at d = 1,000"""
    _whole_path(1000)


def recovery(_: argparse.Namespace) -> None:
    """How often 20 random block models are recovered exactly, with the defaults"""
    for size, clusters, rows in (15, 3, 2000), (30, 5, 5000), (60, 4, 5000):
        on_path = chosen = 0
        for seed in range(20):
            precision, labels = block_model(size, clusters, seed)
            path: Any = estimators.clusterpath(
                models.HuslerReiss(size), draws(precision, rows, seed)
            ).path
            exact = (path.labels == labels).all(1)
            on_path, chosen = on_path + exact.any(), chosen + exact[path.chosen]
        print(f"d = {size}, {clusters} blocks, {rows} rows: {on_path} on the path, {chosen} chosen")


def others(_: argparse.Namespace) -> None:
    """Sampling, and the other fits"""
    precision, x = block_model(1000, 5)[0], np.loadtxt(CASES / "danube_data.csv", delimiter=",")
    tree = estimators.extremal_tree(models.HuslerReiss(31), x)
    jobs: dict[str, Callable[[], Any]] = {
        "5,000 draws at d = 1,000": lambda: draws(precision, 5000),
        "Danube emtp2": lambda: estimators.emtp2(tree.model, x),
        "Danube sparse_graph": lambda: estimators.sparse_graph(tree.model, x),
        "Danube clusterpath": lambda: estimators.clusterpath(tree.model, x),
        "Danube log-likelihood": tree.log_likelihood,
    }
    for name, job in jobs.items():
        print(f"{name}: {seconds(job):.2f} s at first, then {seconds(job):.2f} s")


if __name__ == "__main__":
    sections = [squared, eglearn, dense, paths, large, recovery, others]
    run(sections, rscript="an Rscript that has the peers")
