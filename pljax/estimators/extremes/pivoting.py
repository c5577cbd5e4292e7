"""The lasso regressions of each variable on the others, for many correlation matrices at once.

Ratios to a common root are so strongly correlated that gradient steps need thousands of passes,
whereas the solutions are sparse. So this guesses each regression's signs, solves for its few
coefficients, and corrects the guess (block principal pivoting; Kim and Park 2011). What that does
not settle, as when there are fewer rows than predictors, goes to the shared path solver.
"""

from collections.abc import Iterator

import numpy as np

from pljax.estimators.paths import Regressions, follow

MAX_PIVOTS = 40
BOLD_PIVOTS = 10  # after these, changes are made one at a time, which breaks most cycles
RIDGE = 1e-10  # so that a singular guess is a wrong one, and not an error
CACHED = 2**16  # entries of the matrices that are gathered at once
SLACK = 1e-9
WIDTHS = np.unique(np.geomspace(2, 512, 40).round().astype(int))  # to which supports are padded


def regress(
    correlations: np.ndarray, strengths: np.ndarray, signs: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Coefficients (sets, responses, predictors), from guessed `signs`; and whether all converged.

    Each row minimises b'Cb/2 − c'b + strength·|b|₁, with one strength for each set.
    """
    sets, size, _ = correlations.shape
    signs, coefficients = signs.reshape(-1, size).copy(), np.zeros((sets * size, size))
    unsolved, targets = np.arange(sets * size), correlations.reshape(-1, size)
    for pivot in range(MAX_PIVOTS):
        owners, guess = unsolved // size, signs[unsolved]
        limits = strengths[owners, None]
        found = _on_supports(correlations, owners, targets[unsolved] - limits * guess, guess != 0)
        coefficients[unsolved], slopes = found, targets[unsolved]
        bounds = owners.searchsorted(np.arange(sets + 1))
        for matrix, low, high in zip(correlations, bounds, bounds[1:], strict=False):
            slopes[low:high] -= found[low:high] @ matrix
        excess = np.abs(slopes) - limits - SLACK
        excess[guess != 0] = excess[np.arange(len(unsolved)), unsolved % size] = 0
        agreement = found * guess
        worst, least = excess.max(1, keepdims=True), agreement.min(1, keepdims=True)
        if pivot < BOLD_PIVOTS:
            # Correlated predictors all seem to be needed at once, so only the worst enter.
            enters = excess > np.clip(worst - limits / 2, worst / 16, 0.85 * worst)
            leaves = agreement < 0
        else:
            enters, leaves = (excess == worst) & (least == 0), agreement == least
        guess[leaves & (least < 0)] = 0
        enters &= worst > 0
        guess[enters] = np.sign(slopes[enters])
        signs[unsolved] = guess
        if not (unsolved := unsolved[((worst > 0) | (least < 0))[:, 0]]).size:
            break

    coefficients[unsolved], converged = 0, True
    coefficients = coefficients.reshape(correlations.shape)
    for owner in np.unique(unsolved // size):
        losses = Regressions(correlations[owner, None].astype(np.float32))
        start, levels = coefficients[owner].astype(np.float32), np.full((1, size), strengths[owner])
        path = follow(losses, losses.norm(), levels, start)
        coefficients[owner], converged = path.coefficients, converged and path.converged.all()
    return coefficients, bool(converged)


def _batches(widths: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    for width in np.unique(widths).tolist():
        rows, step = np.flatnonzero(widths == width), max(1, CACHED // width**2)
        for start in range(0, len(rows), step):
            yield width, rows[start : start + step]


def _on_supports(
    correlations: np.ndarray, owners: np.ndarray, targets: np.ndarray, supports: np.ndarray
) -> np.ndarray:
    """The solution of C·b = target on each row's support, in batches of similar size."""
    size, found = supports.shape[1], np.zeros(supports.shape)
    counts = supports.sum(1)
    widths = np.minimum(WIDTHS[WIDTHS.searchsorted(counts)], size)
    for width, rows in _batches(widths):
        columns = np.argsort(~supports[rows], kind="stable")[:, :width]
        used = np.arange(width) < counts[rows, None]
        starts = (owners[rows, None] * size + columns) * size
        grams = correlations.take(starts[:, :, None] + columns[:, None], mode="clip")
        # A huge diagonal holds the padding at zero.
        grams.reshape(len(rows), -1)[:, :: width + 1] += np.where(used, RIDGE, 1e30)
        solved = np.linalg.solve(grams, targets[rows[:, None], columns, None])
        found[rows[:, None], columns] = solved[..., 0] * used
    return found
