"""ERGMs beside R's ergm, ergmx and EstimNetDirected: `python -m benchmarks.ergm`."""

import argparse
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

import pljax
from benchmarks import harness
from pljax._loop import Progress
from pljax.samplers.ergm import chains
from pljax.samplers.ergm.proposals import Proposer
from tests.ergm.cases import load, values

FOLDER = harness.REFERENCE / "ergm"
SLOW_FOR_ERGM = (
    "samplk3_gwesp_otp",
    "samplike_gwdegrees",
    "mesa_gwdegree",
    "mesa_gwesp",
    "magnolia_gwesp",
)
WEIGHTED = "gwdegree(log(2), fixed=TRUE) + gwesp(log(2), fixed=TRUE)"
LARGE_TRUTH = -9.25, 1.0, 1.0, -0.5, 0.1

# Each prints a line for each seed: the seconds, and then the estimate.
ERGM_SCRIPT = """
suppressMessages(library(ergm)); given <- commandArgs(TRUE)
nodes <- read.csv(file.path(given[1], "nodes.csv"))
edges <- read.csv(file.path(given[1], "edges.csv"))
net <- network.initialize(nrow(nodes), directed = as.logical(given[2]))
net <- add.edges(net, edges$source + 1, edges$target + 1)
for (name in names(nodes)) net %v% name <- nodes[[name]]
for (seed in seq_len(as.integer(given[4]))) {
  formula <- as.formula(paste("net ~", given[3])); control <- control.ergm(seed = seed)
  took <- system.time(fit <- ergm(formula, eval.loglik = FALSE, control = control))
  cat(took[["elapsed"]], coef(fit), "\\n")
}
"""
ERGMX_SCRIPT = """
import sys, time, ergmx, networkx, pandas
folder, directed, formula, seeds = sys.argv[1:]
graph = networkx.DiGraph() if directed == "True" else networkx.Graph()
graph.add_nodes_from(pandas.read_csv(f"{folder}/nodes.csv", index_col=0).to_dict("index").items())
graph.add_edges_from(pandas.read_csv(f"{folder}/edges.csv").to_numpy().tolist())
for seed in range(int(seeds)):
    began = time.perf_counter()
    fit = ergmx.ergm(graph, formula, seed=seed, eval_loglik=False)
    print(time.perf_counter() - began, *fit.params)
"""
ESTIMNET_SETTINGS = """
isDirected = False
useIFDsampler = True
useBorisenkoUpdate = True
samplerSteps = 1000
Ssteps = 100
EEsteps = 5
EEinnerSteps = 100
outputAllSteps = True
arclistFile = ties
contattrFile = activity
catattrFile = group
thetaFilePrefix = theta
structParams = {AltStars, AltKTriangles}
attrParams = {Sum(activity), Matching(group)}
"""


def _timed(model: Any, seed: int, **options: Any) -> tuple[float, pljax.Fit]:
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=pljax.ConvergenceWarning):
        fit = (pljax.estimators.ee if options else pljax.estimators.mle)(
            model, model.network, key=jax.random.key(seed), **options
        )
    return time.perf_counter() - began, fit


def accuracy(arguments: argparse.Namespace) -> None:
    """Every reference case at five seeds: the worst gaps from ergm, or the verdicts."""
    for name in (case["name"] for case in json.loads((FOLDER / "cases.json").read_bytes())):
        case, network, model = load(harness.REFERENCE, name)
        found = values(model.statistics(model.start(), network)) - case["statistics"]
        line = f"{name:24}{case['kind']:11} statistics {np.abs(found).max():.0e}"
        if case["kind"] not in ("boundary", "separation"):
            found = values(pljax.estimators.mple(model, network).theta) - case["mple"]
            line += f", mple {np.abs(found).max():.0e}"
        fits = [_timed(model, seed)[1] for seed in range(5)]
        if case["kind"] == "regular":
            gaps = [(values(fit.theta) - case["mle"]) / case["mle_se"] for fit in fits]
            ratios = [values(fit.se) / (case["check_se"] or case["mle_se"]) - 1 for fit in fits]
            line += f", mle {np.abs(gaps).max():.2f} se, errors {np.abs(ratios).max():.0%}"
        verdicts = {
            pljax.estimators.Status(fit.status).name
            + f" {fit.names[fit.culprit]}" * (not fit.converged)
            for fit in fits
        }
        print(line, *verdicts, sep=", ", flush=True)


def peers(arguments: argparse.Namespace) -> None:
    """Default fits: seconds, and the root mean square gap from a long run, in standard errors."""
    for name in SLOW_FOR_ERGM[::-1]:
        case, _, model = load(harness.REFERENCE, name)
        seeds = 1 if name == "magnolia_gwesp" else 2
        first = _timed(model, 100)[0]
        truth = _timed(model, 101, tolerance=0.025)[1]
        ours = [_timed(model, seed) for seed in range(3)]
        runs = {"pljax": np.array([[took, *values(fit.theta)] for took, fit in ours])}
        given = [FOLDER / case["network"], case["directed"], case["formula"], seeds]
        with tempfile.NamedTemporaryFile("w") as script:
            script.write(ERGM_SCRIPT), script.flush()
            commands = {
                "ergm": [arguments.rscript, script.name],
                "ergmx": [arguments.ergmx, "-c", ERGMX_SCRIPT],
            }
            for peer, command in commands.items():
                if command[0] is not None:
                    done = subprocess.run(
                        [*map(str, command + given)], capture_output=True, check=True
                    )
                    runs[peer] = np.loadtxt(done.stdout.splitlines(), ndmin=2)
        print(f"{name}: first call {first:.2f} s")
        for peer, rows in runs.items():
            error = np.sqrt(np.mean(((rows[:, 1:] - values(truth.theta)) / values(truth.se)) ** 2))
            print(f"  {peer:6}{np.median(rows[:, 0]):7.2f} s, error {error:.3f}", flush=True)


def facebook(arguments: argparse.Namespace) -> None:
    """A real network of 22,470 nodes."""
    folder = FOLDER / "facebook_pages"
    network = pljax.read_network(folder / "edges.csv.gz", nodes=folder / "nodes.csv.gz")
    took, fit = _timed(
        pljax.models.ERGM(f'edges + nodematch("page_type") + {WEIGHTED}', network), 0
    )
    print(f"{fit}\n{took:.0f} s, {time.process_time():.0f} CPU s")


def large_model(kept: Path | None) -> Any:
    """On a draw with 104,103 nodes, which is kept in a file if one is named."""
    random, size = np.random.default_rng(0), 104_103
    nodes = {"activity": random.standard_normal(size), "group": random.integers(4, size=size)}
    formula = f'edges + nodecov("activity") + nodematch("group") + {WEIGHTED}'
    if kept is not None and kept.exists():
        return pljax.models.ERGM(formula, pljax.Network(np.load(kept), nodes=nodes))
    model = pljax.models.ERGM(formula, pljax.Network([], nodes=nodes))
    init = model.with_ties(
        Proposer(model, "auto").scatter(np.array(LARGE_TRUTH), 2_150_000, random)
    )
    theta = dict(zip(model.names, LARGE_TRUTH, strict=True))
    (network,) = pljax.samplers.sample(model, theta, key=jax.random.key(1), sweeps=20, init=init)
    if kept is not None:
        np.save(kept, network.edges)
    return pljax.models.ERGM(formula, network)


def large(arguments: argparse.Namespace) -> None:
    """A simulated network of the size of the largest published fit."""
    model = large_model(arguments.ties)
    degrees = np.bincount(model.network.edges.ravel())
    print(f"{model.network}; median degree {np.median(degrees):.0f}, largest {degrees.max():,}")
    took, fit = _timed(model, 0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )
    print(f"{fit}\n{took:.0f} s, {peak:.1f} GB at most")
    print(
        "from the truth, in standard errors:",
        ((values(fit.theta) - LARGE_TRUTH) / values(fit.se)).round(2),
    )


def moves(arguments: argparse.Namespace) -> None:
    """Accepted moves a second on that network, on one core."""
    model = large_model(arguments.ties)
    network, theta, random = model.network, np.array(LARGE_TRUTH), np.random.default_rng(0)
    (chain,) = chains.start(Proposer(model, "auto"), [network.edges], random, 10**7)
    chains.run([chain], theta, 1, 1, Progress("moves"))
    took = harness.seconds(lambda: chains.run([chain], theta, 1, 10**6, Progress("moves")))
    print(f"pljax {chain.accepted / took:,.0f}, accepting {chain.accepted / chain.proposals:.0%}")
    if arguments.estimnet is None:
        return
    with tempfile.TemporaryDirectory() as name:
        folder, header = Path(name), f"*vertices {network.num_nodes}\n*edges"
        np.savetxt(folder / "ties", network.edges + 1, "%d", header=header, comments="")
        for column, style in ("activity", "%.6f"), ("group", "%d"):
            np.savetxt(folder / column, network.nodes[column], style, header=column, comments="")
        (folder / "settings").write_text(ESTIMNET_SETTINGS)
        command = [arguments.estimnet.resolve(), "settings"]
        said = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, check=True
        ).stdout
        rates = np.loadtxt(folder / "theta_0.txt", skiprows=1)[-500:, -1]
        took = float(re.findall(r"Algorithm EE took ([\d.]+)", said)[0])
        print(f"EstimNetDirected {1000 * rates.sum() / took:,.0f}, accepting {rates.mean():.0%}")


if __name__ == "__main__":
    harness.run(
        [accuracy, peers, facebook, large, moves],
        rscript="the Rscript of an R that has ergm",
        ergmx="a Python that has ergmx, networkx and pandas",
        estimnet="the EstimNetDirected program",
        ties="a .npy file to keep the simulated network in",
    )
