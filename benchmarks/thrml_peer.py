"""THRML's block Gibbs sampler on a coloured graph."""

import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

HAS_THRML = importlib.util.find_spec("thrml") is not None


def thrml_job(
    edges: np.ndarray, colours: np.ndarray, coupling: float, sweeps: int
) -> Callable[[], Any]:
    import thrml
    from thrml.models import IsingEBM, IsingSamplingProgram

    nodes = [thrml.SpinNode() for _ in colours]
    pairs = [(nodes[a], nodes[b]) for a, b in edges.tolist()]
    model = IsingEBM(nodes, pairs, jnp.zeros(len(nodes)), jnp.ones(len(pairs)), jnp.array(coupling))
    blocks = [
        thrml.Block([nodes[i] for i in np.flatnonzero(colours == c)]) for c in np.unique(colours)
    ]
    program, schedule = (
        IsingSamplingProgram(model, blocks, []),
        thrml.SamplingSchedule(sweeps, 1, 1),
    )
    start = [jnp.ones(len(block), bool) for block in blocks]
    job = jax.jit(lambda key, start: thrml.sample_states(key, program, schedule, start, [], blocks))
    return lambda: job(jax.random.key(0), start)
