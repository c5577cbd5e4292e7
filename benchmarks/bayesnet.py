"""Bayesian networks from incomplete data, beside R's bnlearn.

python -m benchmarks.bayesnet [sections] [--rscript PATH] [--figure PATH]
"""

import argparse
import functools
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import pljax
from benchmarks import harness
from benchmarks.dags import random_network, table_from
from pljax.estimators import learn_dag
from pljax.models import BayesianNetwork

KINDS = "discrete", "gaussian", "mixed"
BNLEARN = """
suppressMessages(library(bnlearn))
arguments <- commandArgs(TRUE)
x <- read.csv(arguments[1], na.strings = "")
x[] <- lapply(x, function(column) if (is.numeric(column)) column else factor(column))
real <- sapply(x, is.numeric)
score <- if (all(real)) "pnal-g" else if (any(real)) "pnal-cg" else "pnal"
k <- nrow(x) * as.numeric(arguments[3])
maxp <- as.numeric(arguments[4])
for (i in seq_len(as.integer(arguments[2])))
  cat(system.time(found <- hc(x, score = score, k = k, maxp = maxp))[["user.self"]], "")
cat("\\n", modelstring(found), "\\n", sep = "")
"""

hill_climb = functools.partial(learn_dag, method="nal", search="hill")


def bnlearn(
    arguments: argparse.Namespace,
    table: Any,
    repeats: int = 1,
    strength: Any = None,
    most: Any = "Inf",
) -> tuple[float, str]:
    """The CPU seconds that hill climbing takes, without reading, and its model string."""
    strength = strength or len(table) ** -0.25 / table.shape[1]
    rscript = arguments.rscript or shutil.which("Rscript")
    if rscript is None:
        raise SystemExit("this section needs R with bnlearn; pass --rscript")
    with tempfile.TemporaryDirectory() as folder:
        script, data = Path(folder, "climb.R"), Path(folder, "table.csv")
        script.write_text(BNLEARN, encoding="utf-8")
        table.to_csv(data, index=False, float_format="%.6f")
        output = subprocess.check_output(
            [rscript, script, data, *map(str, (repeats, strength, most))], text=True
        )
    times, found = output.splitlines()
    return statistics.median(map(float, times.split())), found


def _cases() -> list[tuple[dict[str, Any], Any]]:
    folder = harness.REFERENCE / "bayesnet"
    cases = json.loads((folder / "cases.json").read_text(encoding="utf-8"))
    return [(case, pljax.read_table(folder / case["file"])) for case in cases]


def reference(arguments: argparse.Namespace) -> None:
    """Distances to the true class with the defaults, and scores against bnlearn's tabu search."""
    totals, as_high = np.zeros(2, int), {"tabu": [], "order": []}
    for case, table in _cases():
        distances = (
            learn_dag(table).model.shd(case["true_arcs"]),
            case["penalties"]["alpha_0.25"]["hc"]["shd"],
        )
        totals += np.array(distances) * bool(case["missing"])
        print(f"{case['name']:22} SHD {distances[0]:3}, bnlearn {distances[1]:3}", flush=True)
        for peer in case, *case["penalties"].values():
            options = {"strength": peer["lambda"], "max_parents": peer["tabu"]["max_parents"]}
            target, score = peer["tabu"]["score"] - 1e-9, -np.inf
            for search, wins in as_high.items():
                if score < target:  # the search over orders never ends below tabu search
                    fit = learn_dag(table, method="nal", search=search, **options)
                    score = fit.details["score"]
                wins.append(score >= target)
    print(f"with holes: SHD {totals[0]}, bnlearn {totals[1]}")
    for search, wins in as_high.items():
        print(f"search={search!r} ends as high as its tabu search in {sum(wins)} of {len(wins)}")


def simulated(arguments: argparse.Namespace) -> None:
    """Distances with the defaults, beside bnlearn's hill climbing at α = 0.25 with ≤ 5 parents."""
    for kind in KINDS:
        totals = np.zeros(2, int)
        for nodes, rows, missing in (
            (20, 1000, 0.1),
            (20, 5000, 0.2),
            (50, 5000, 0.2),
            (100, 5000, 0.05),
        ):
            rng = np.random.default_rng([7, nodes, rows])
            model, theta = random_network(kind, nodes, rng)
            table = table_from(model, theta, rows, missing, rng)
            distances = (
                model.shd(learn_dag(table).model),
                model.shd(bnlearn(arguments, table, most=5)[1]),
            )
            totals += distances
            size = f"{nodes:3} × {rows}, {missing:3.0%} missing, {len(model.arcs):3} arcs"
            print(f"{kind:9}{size}: SHD {distances[0]:3}, bnlearn {distances[1]:4}", flush=True)
        print(f"{kind:9}in all: SHD {totals[0]}, bnlearn {totals[1]}")


def _race(
    arguments: argparse.Namespace, kind: str, nodes: int, rows: int, strength: Any = None
) -> None:
    rng = np.random.default_rng([11, nodes])
    table = table_from(*random_network(kind, nodes, rng), rows, 0.1, rng).round(6)
    jax.clear_caches()
    fits, began = [], time.process_time()
    first = harness.seconds(lambda: fits.append(hill_climb(table, strength=strength)))
    work = time.process_time() - began
    peer, found = bnlearn(arguments, table, strength=strength)
    print(
        f"{kind} {nodes} × {rows:,}: first call {first:.2f} s ({work:.2f} CPU s), bnlearn "
        f"{peer:.1f} CPU s; {len(fits[0].model.arcs)} arcs, "
        f"SHD between the two {fits[0].model.shd(found)}",
        flush=True,
    )


def discrete(arguments: argparse.Namespace) -> None:
    """Hill climbing at α = 0.25 on large tables with 10% missing, and warm on alarm."""
    _race(arguments, "discrete", 100, 100_000)
    _race(arguments, "discrete", 200, 20_000)
    for case, table in _cases():
        if case["name"].startswith("alarm"):
            ours = harness.warm_medians({"": functools.partial(hill_climb, table)}, 3)[""]
            print(f"{case['name']}: warm {ours:.3f} s, bnlearn {bnlearn(arguments, table, 3)[0]} s")


def gaussian(arguments: argparse.Namespace) -> None:
    """Hill climbing on a Gaussian network, at a fixed λ: α = 0.25 would admit very many arcs."""
    _race(arguments, "gaussian", 100, 20_000, 0.007)


def gaussian_large(arguments: argparse.Namespace) -> None:
    """The same at the sizes of the discrete tables, which takes bnlearn many minutes."""
    _race(arguments, "gaussian", 100, 100_000, 0.003)
    _race(arguments, "gaussian", 200, 20_000, 0.007)


def theory(arguments: argparse.Namespace) -> None:
    """How often each penalty finds the true class as the rows grow."""
    from pljax.plots import new_figure

    model = BayesianNetwork("[A][B][C|A:B][D|C][E|D]", levels=dict.fromkeys("ABCDE", "xy"))
    theta = model.start()
    for node, table in theta.items():
        if table.ndim > 1:  # a node tends to copy each of its parents
            *parents, own = np.indices(table.shape)
            weights = 1 + 6 * sum(own == parent for parent in parents)
            theta[node] = weights / weights.sum(-1, keepdims=True)
    settings = {f"α = {alpha}": (0.2, {"alpha": alpha}) for alpha in (0.2, 0.25, 0.35)}
    settings |= {name: (0.2, {"strength": name}) for name in ("BIC", "AIC")}
    settings |= {"BIC, complete data": (0.0, {"strength": "bic"})}
    sizes, repeats, rng = [10**k for k in range(2, 7)], 10, np.random.default_rng(0)
    shares = np.zeros((len(settings), len(sizes)))
    for j, rows in enumerate(sizes):
        for _ in range(repeats):
            tables = {share: table_from(model, theta, rows, share, rng) for share in (0.0, 0.2)}
            for i, (share, options) in enumerate(settings.values()):
                fit = learn_dag(tables[share], method="nal", **options)
                shares[i, j] += (fit.model.shd(model) == 0) / repeats
    axes = (figure := new_figure(4)).subplots()
    print(f"{'rows':20}", *(f"{rows:9,}" for rows in sizes))
    for name, row, marker in zip(settings, shares, "os^vDx", strict=True):
        print(f"{name:20}", *(f"{share:9.2f}" for share in row))
        axes.semilogx(sizes, row, "--" if "complete" in name else "-", marker=marker, label=name)
    axes.set(xlabel="rows, with 20% of cells missing", ylabel="share that found the true class")
    figure.legend(loc="outside right upper")
    figure.savefig(arguments.figure or "consistency.png", dpi=80)


if __name__ == "__main__":
    harness.run(
        [reference, simulated, discrete, gaussian, gaussian_large, theory],
        rscript="the Rscript of an R with bnlearn",
        figure="where the plot of the theory goes",
    )
