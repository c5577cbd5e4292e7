"""How a fit ended."""

import enum


class Status(enum.IntEnum):
    """The numbers are saved in files, so they never change."""

    CONVERGED = 0
    OUT_OF_STEPS = 1
    NO_MAXIMUM = 2
    UNIDENTIFIED = 3
    NOT_FINITE = 4
    INVALID_DATA = 5
    STALLED = 6
    COARSE_QUADRATURE = 7
    OUT_OF_SWEEPS = 8
    NO_EQUILIBRIUM = 9
    CONTRADICTED = 10
    BOUNDARY = 30
    SEPARATED = 31
    DEGENERATE = 32
    NOT_MIXING = 33
    ILL_CONDITIONED = 20
    TOO_CONCENTRATED = 21
    EM_UNFINISHED = 50
    ARCS_UNSETTLED = 51
    OPEN_GAP = 40
    NO_COMPLETION = 41


MESSAGES = {
    Status.CONVERGED: "converged",
    Status.TOO_CONCENTRATED: (
        "the screening objective has no minimum, because the conditionals leave too much of the "
        "domain empty for these rows; use mple or sparse_graph"
    ),
    Status.ILL_CONDITIONED: (
        "the regressions are too ill-conditioned to solve, as where a column nearly repeats or "
        "determines another; use a stronger penalty, fewer features, or the pseudo-likelihood"
    ),
    Status.EM_UNFINISHED: (
        "EM was still moving the parameters when it ran out of steps; raise max_steps, or drop the "
        "columns that are mostly empty"
    ),
    Status.ARCS_UNSETTLED: "structural EM was still changing the arcs at its end; raise max_steps",
    Status.OUT_OF_STEPS: (
        "the solver ran out of steps before it reached a stationary point; raise max_steps, or "
        "change the optimizer or its learning rate"
    ),
    Status.NO_MAXIMUM: (
        "no finite estimate exists: the fit keeps improving as {name} grows in size, because the "
        "data are as extreme as the model allows; add a penalty or data (or, after mple, try mle)"
    ),
    Status.UNIDENTIFIED: (
        "{name} is not identifiable: it has no effect on the fit, or the same effect as other "
        "parameters; remove it or add a penalty"
    ),
    Status.NOT_FINITE: (
        "the log density or its gradient is NaN or infinite at some θ or state that the fit tried; "
        "make it finite for every value that a site can take"
    ),
    Status.INVALID_DATA: (
        "the data hold values outside the model's, or negative weights; call outside jit to see "
        "where"
    ),
    Status.STALLED: (
        "the solver stopped making progress short of a minimum; start from another theta, or "
        "change the optimizer"
    ),
    Status.COARSE_QUADRATURE: (
        "the conditionals have more detail than the quadrature resolves; pass "
        "domain=models.Interval(lower, upper, order=...) with a larger order"
    ),
    Status.OUT_OF_SWEEPS: (
        "the run ended before the Monte Carlo error of {name} was a small part of its standard "
        "error; raise max_sweeps"
    ),
    Status.NO_EQUILIBRIUM: (
        "the chains were still drifting, or disagreed with each other, when the run ended; raise "
        "max_sweeps, and leave kernel, init and rule at their defaults"
    ),
    Status.BOUNDARY: (
        "{infinite} cannot be estimated: the observed statistic is at the boundary of what is "
        "possible, so the coefficient is infinite. The others are fitted with it held there, and "
        "can be used; to be rid of it, drop the term or merge its level with another"
    ),
    Status.SEPARATED: (
        "no finite estimate exists: {name}, with the other terms, predicts some ties or their "
        "absence perfectly (separation); drop the term, merge its levels, or give mple a penalty"
    ),
    Status.DEGENERATE: (
        "the model is degenerate: near the coefficients that match the data, {name} drives "
        "simulated networks to be far denser or sparser than the observed one. Use gwesp for "
        "triangles and gwdegree for stars, lower the decay, or drop the term"
    ),
    Status.NOT_MIXING: (
        "the estimate of {name} was still drifting, or differed between two chains, when the run "
        "ended: the model is close to degenerate, or its networks are very unlike the data. Lower "
        "the decay, add terms for the network's hubs and groups, or raise max_sweeps"
    ),
    Status.CONTRADICTED: (
        "an independent run with the default kernel, start and rule puts {name} elsewhere, so "
        "this chain was not in equilibrium; leave kernel, init and rule at their defaults"
    ),
    Status.OPEN_GAP: (
        "at some strength the duality gap stayed above the tolerance (see "
        'fit.path.details["gap"]); raise max_steps or tolerance, or use smaller strengths'
    ),
    Status.NO_COMPLETION: (
        "no valid variogram was found that matches the data's on the graph's edges; use a sparser "
        "graph, or more extreme rows"
    ),
}
