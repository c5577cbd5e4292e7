"""EE with the improved fixed density sampler (Byshkin et al. 2016).

The other coefficients are fitted given the number of ties L. That of `edges` is the one at which
the chain is as often at L + 1 ties as at L, which is the paper's V − log((D − L)/(L + 1)).
"""

import numpy as np

from pljax._scalar import in_threads
from pljax.estimators.approximation import Outcome, approximate
from pljax.estimators.ergm.equations import NetworkLikelihood
from pljax.samplers.ergm import chains

BLOCKS = 8


def fit_given_ties(
    free: NetworkLikelihood, reference: Outcome, tolerance: float, budget: int
) -> Outcome:
    """`free` has chains of that sampler, and a frame in which `edges` is still free."""
    frame, moving = free.frame, free.moving
    is_edges = np.array(moving[0].model.columns)[frame.fitted] == "edges"
    edges = np.linalg.solve(frame.basis, 1.0 * is_edges)
    others = np.linalg.svd(edges[None])[2][1:].T
    rest = frame._replace(origin=frame.coefficients(reference.vector), basis=frame.basis @ others)
    equation = NetworkLikelihood(moving, rest, free.sweep, free.observed, free.progress)
    found = approximate(equation, np.zeros(len(edges) - 1), rest.metric, tolerance, budget)
    vector, sweeps = reference.vector + others @ found.vector, len(found.thetas) - found.burn_in

    coefficients, shifts = frame.coefficients(vector), []
    in_threads(lambda chain: chain.balance(coefficients, 8 * free.sweep), moving)
    steps = free.sweep * max(sweeps // BLOCKS, 4)
    for _ in range(BLOCKS):
        before = [chain.proposals for chain in moving]
        chains.run(moving, coefficients, 1, steps, free.progress)
        above = [chain.proposals - made - steps for chain, made in zip(moving, before, strict=True)]
        shifts += [c.bias + np.log(steps / (n + 1)) for c, n in zip(moving, above, strict=True)]
    error = others @ found.error @ others.T + np.outer(edges, edges) * np.var(shifts) / len(shifts)
    return found._replace(
        vector=vector + np.mean(shifts) * edges,
        suspect=others @ found.suspect,
        covariance=reference.covariance,
        error=error,
        t_ratio=np.where(is_edges, 0, equation.t_ratio),
        thetas=reference.vector + np.mean(shifts) * edges + found.thetas @ others.T,
        differences=found.differences @ others.T,
    )
