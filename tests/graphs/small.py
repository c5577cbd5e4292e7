"""One small graph with a hub, triangles and an isolated node, and models on it by enumeration."""

import numpy as np
from scipy.special import softmax

from pljax import models
from tests.oracles import all_states

NODES = 7
EDGES = np.array([(0, 1), (2, 0), (0, 3), (0, 4), (1, 2), (3, 2), (4, 5), (5, 1)])
WEIGHTS = np.array([1.0, 0.5, 2.0, -1.0, 1.5, 1.0, 0.7, 1.2])
TYPES = np.array(["kin", "work", "kin", "work", "work", "kin", "kin", "work"])
AGES = np.array([0.5, -1.0, 0.2, 1.5, -0.3, 0.9, -1.2])
RICH = {"edge_weights": WEIGHTS, "edge_types": TYPES, "covariates": {"age": AGES}}


class Case:
    """`table` holds the statistics of each state, in the order of `vector`."""

    def __init__(self, model, theta):
        self.model, self.theta = model, {name: np.array(v) for name, v in theta.items()}
        self.values = model.support.values
        self.states = all_states((NODES,), self.values)
        self.vector = self.flat(self.theta)
        self.table = self.statistics(self.states)
        self.probabilities = softmax(self.table @ self.vector)

    def flat(self, theta):
        """Without the entries that fits hold at zero."""
        held = len(self.values) > 2
        parts = [v[..., 1:] if held and k != "coupling" else v for k, v in sorted(theta.items())]
        return np.concatenate([np.ravel(part) for part in parts])

    def statistics(self, x):
        a, b, spins = x[:, EDGES[:, 0]], x[:, EDGES[:, 1]], len(self.values) == 2
        pairs = a * b if spins else 1.0 * (a == b)
        sites = x[..., None] if spins else 1.0 * (x[..., None] == self.values[1:])
        if "covariates" not in self.theta:
            return np.c_[pairs.sum(1), sites.sum(1)]
        by_type = [pairs @ (WEIGHTS * np.equal(TYPES, name)) for name in ("kin", "work")]
        return np.column_stack([*by_type, np.einsum("i,sic->sc", AGES, sites), sites.sum(1)])

    def log_conditional(self, vector, block):
        """log p(the block | the rest), for every state."""
        logits = (self.table @ vector).reshape((len(self.values),) * NODES)
        return (logits - np.log(np.exp(logits).sum(tuple(block), keepdims=True))).ravel()


CASES = {
    "ising": Case(models.IsingGraph(EDGES, NODES, True), {"coupling": 0.45, "field": -0.2}),
    "rich ising": Case(
        models.IsingGraph(EDGES, NODES, True, **RICH),
        {"coupling": [0.4, -0.25], "field": 0.2, "covariates": [0.5]},
    ),
    "rich potts": Case(
        models.PottsGraph(EDGES, 3, NODES, True, **RICH),
        {"coupling": [0.7, 0.4], "field": [0, 0.3, -0.2], "covariates": [[0, 0.5, -0.4]]},
    ),
}
