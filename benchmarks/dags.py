"""Random Bayesian networks, and tables drawn from them with holes."""

from typing import Any

import jax
import numpy as np

from pljax import models, samplers

SHARE_DISCRETE = {"discrete": 1.0, "gaussian": 0.0, "mixed": 0.5}


def random_network(kind: str, nodes: int, rng: Any) -> tuple[models.BayesianNetwork, dict]:
    """Up to three parents a node, 1.5 on average; two to four levels; columns in random order."""
    names = [f"X{i}" for i in rng.permutation(nodes)]
    discrete = names[: round(SHARE_DISCRETE[kind] * nodes)]
    levels = {name: list("abcd"[: rng.integers(2, 5)]) for name in discrete}
    arcs = [
        (names[parent], child)
        for k, child in enumerate(names)
        for parent in rng.choice(k, min(k, rng.integers(4)), replace=False)
    ]
    model = models.BayesianNetwork([f"X{i}" for i in range(nodes)], arcs, levels)
    theta = model.start()
    for name, own in theta.items():
        if name in levels:
            theta[name] = rng.dirichlet(np.ones(own.shape[-1]), own.shape[:-1])
        else:
            shape, slopes = own["sd"].shape, own["coefficients"].shape
            theta[name] = {
                "intercept": rng.normal(size=shape),
                "coefficients": rng.uniform(0.3, 1, slopes) * rng.choice([-1, 1], slopes),
                "sd": rng.uniform(0.5, 1.5, shape),
            }
    return model, theta


def table_from(model: Any, theta: dict, rows: int, missing: float, rng: Any) -> Any:
    """Each cell is blanked with probability `missing`."""
    x = samplers.sample(model, theta, key=jax.random.key(rng.integers(2**31)), draws=rows)
    return model.decode(np.where(rng.random(x.shape) < missing, np.nan, x))
