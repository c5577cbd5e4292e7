"""The two published update rules of Equilibrium Expectation, which move θ after every sweep."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from pljax._loop import Body, iterate
from pljax._tracing import Array, as_floats
from pljax.estimators.approximation import T_RATIO_LIMIT, Outcome
from pljax.estimators.chains import Chains
from pljax.estimators.coordinates import Coordinates
from pljax.estimators.moments import Moments
from pljax.estimators.status import Status
from pljax.samplers.choice import AnyKernel
from pljax.samplers.running import Run

RULES = ("2018", "2019")
BLOCK = 100  # updates between changes of the 2018 rule's gains
C1, C2 = 0.01, 0.001
A, C = 0.001, 0.01
FIRST_TEST = 2000
FAR = 10.0  # standard errors from the reference, at which a settled run is not worth continuing


def rule_2018(theta: Array, difference: Array, gain: Array) -> Array:
    """Byshkin, Stivala, Mira, Robins and Lomi (2018)."""
    return theta - jnp.sign(difference) * gain * difference**2


def adapted_gain(gain: np.ndarray, block: np.ndarray) -> np.ndarray:
    spread = block.std(0)
    wanted = C2 * np.maximum(np.abs(block.mean(0)), C1)
    return gain * np.sqrt(wanted / np.where(spread > 0, spread, wanted / 100))


def rule_2019(theta: Array, difference: Array, gain: Array) -> Array:
    """Borisenko, Byshkin and Lomi (2019)."""
    return theta - A * jnp.maximum(jnp.abs(theta), C) * jnp.sign(difference)


class _State(NamedTuple):
    run: Run
    vector: Array
    history: Array  # (BLOCK, θ and d, parameters)
    done: Array


def _body(
    kernel: AnyKernel, coordinates: Coordinates, rule: str, target: Array, gain: Array, count: Array
) -> Body:
    def step(state: _State) -> _State:
        theta = coordinates.theta(state.vector)
        run = Run(kernel.at(theta)(*state.run), state.run.stream.advanced())
        # Subtracting the whole part first keeps integer counts exact.
        statistics = kernel.statistics(theta, run.state, 1)[:, 0]
        difference = (statistics - target[0].astype(statistics.dtype)).mean(0) - target[1]
        difference = (difference[:, None] * coordinates.jacobian(state.vector)).sum(0)
        difference = difference.astype(state.vector.dtype)
        vector = (rule_2018 if rule == "2018" else rule_2019)(state.vector, difference, gain)
        history = state.history.at[state.done].set(jnp.stack([state.vector, difference]))
        return _State(run, vector, history, state.done + 1)

    return lambda state: state.done < count, step


def follow(
    rule: str,
    chains: Chains,
    coordinates: Coordinates,
    start: np.ndarray,
    reference: Outcome,
    tolerance: float,
    budget: int,
) -> Outcome:
    """Run a rule, and average θ over the second half. Standard errors are the `reference`'s."""
    theta, free = as_floats(coordinates.theta(start)), chains.free
    mean = chains.of_data(theta).sum(0) / chains.weight
    target = np.round(mean).astype(np.int32), as_floats(mean - np.round(mean))
    # A first gain whose steps are a tenth of the size that it will be adapted to.
    first = coordinates.pull_back(start, free.record(theta, 16).sum(2).mean(1) - mean)
    gain = 0.1 * C2 * np.maximum(np.abs(start), C1) / np.maximum((first**2).max(0), 1e-12)
    vector, blank = as_floats(start), as_floats(np.zeros((BLOCK, 2, len(start))))
    blocks, length = [], min(FIRST_TEST, budget)
    se = np.sqrt(np.abs(np.diagonal(reference.covariance)))
    while True:
        for done in range(BLOCK * len(blocks), length, BLOCK):
            count = np.int32(min(BLOCK, length - done))
            state = _State(free.run, vector, blank, np.int32(0))
            plan = free.kernel, coordinates, rule, target, as_floats(gain), count
            free.run, vector, history, _ = iterate(_body, state, *plan, progress=chains.progress)
            blocks.append(np.asarray(history, float)[:count])
            gain = adapted_gain(gain, blocks[-1][:, 0]) if rule == "2018" else gain
        thetas, differences = np.swapaxes(np.concatenate(blocks), 0, 1)
        half = length // 2
        late = Moments(thetas[half:, None, None])
        t_ratio = np.abs(differences[half:].mean(0)) / np.maximum(differences[half:].std(0), 1e-300)
        excess = np.sqrt(np.diagonal(late.noise)) / (tolerance * se)
        status = Status.CONVERGED
        if not np.isfinite(thetas).all():
            status = Status.NOT_FINITE
        elif t_ratio.max() < T_RATIO_LIMIT and np.any(abs(late.mean - reference.vector) > FAR * se):
            status = Status.CONTRADICTED
        elif not late.is_steady() or t_ratio.max() >= T_RATIO_LIMIT:
            status = Status.NO_EQUILIBRIUM
        elif excess.max() > 1:
            status = Status.OUT_OF_SWEEPS
        if length >= budget or status not in (Status.NO_EQUILIBRIUM, Status.OUT_OF_SWEEPS):
            suspect = np.eye(len(start))[excess.argmax()]
            history = thetas, chains.weight * differences, half
            return Outcome(
                late.mean, status, suspect, reference.covariance, late.noise, t_ratio, *history
            )
        length = min(2 * length, budget)
