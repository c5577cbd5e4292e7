"""The reference cases."""

import json

import numpy as np

import pljax


def values(tree):
    return np.array(list(tree.values()), float)


def load(reference, name):
    """The case's record, its network and its model."""
    cases = json.loads((reference / "ergm" / "cases.json").read_text(encoding="utf-8"))
    (case,) = (case for case in cases if case["name"] == name)
    folder = reference / "ergm" / case["network"]
    kind = {"directed": case["directed"], "bipartite": case["bipartite"]}
    network = pljax.read_network(folder / "edges.csv", nodes=folder / "nodes.csv", **kind)
    covariates = {
        path.stem.removeprefix("edgecov_"): np.loadtxt(path, delimiter=",")
        for path in folder.glob("edgecov_*.csv")
    }
    return case, network, pljax.models.ERGM(case["formula"], network, covariates=covariates)
