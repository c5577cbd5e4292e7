"""Neighbourhood selection along a path of penalties (Ravikumar et al. 2010; van Borkulo 2014)."""

from typing import Any, NamedTuple

import jax
import numpy as np

from pljax._tracing import Array, float_dtype
from pljax.estimators.fit import Path
from pljax.estimators.lasso import Norm, largest
from pljax.estimators.pairwise.design import Design
from pljax.estimators.pairwise.losses import Joint, Nodewise
from pljax.estimators.paths import Choice, Followed, follow

LENGTH = 100
UNBOUNDED = 1e30
# As in glmnet, whose path IsingFit searches:
SHORTEST = 1e-4, 1e-2  # of the first strength, with more rows than predictors and with fewer
LEAST_GAIN = 1e-5  # of the null deviance, from one strength to the next
ENOUGH = 1e-3  # of it left

ALONG, AT_CHOICE, ROUGH = 2e-4, 2e-6, 2e-3  # tolerances
ROUGH_STEPS = 25


class Search(NamedTuple):
    grouped: bool
    strengths: Array
    gamma: float
    folds: int | None  # None for EBIC
    joint: bool
    keep: bool


class Selector:
    """The problems of one data set. Every solve has the same shapes, and so one compilation."""

    def __init__(self, design: Design, search: Search, weights: Array, is_discrete: bool) -> None:
        """`weights` are (p or 1, rows): how often each row counts as each variable's response."""
        self.design, self.search, self.is_discrete = design, search, is_discrete
        self.weights, self.counts = weights, np.maximum(weights.sum(1), 1)
        self.counts = self.counts.mean() if search.joint else self.counts
        self.nodewise, self.norm = jax.device_put(design.losses), self.norm_on(None)
        self.length = LENGTH if search.strengths is None else len(search.strengths)
        self.zeros = np.zeros(self.norm.free.shape, float_dtype())

    def norm_on(self, kept: Array) -> Norm:
        scales, grouped = self.design.scales, self.search.grouped
        ranks = scales.varies.sum(1, keepdims=True)
        own = others = np.sqrt(ranks) if grouped else np.ones(ranks.shape)
        if scales.means.shape[1] == 1 and self.is_discrete and not self.search.joint:
            own = scales.transforms[:, 0]  # which leaves strengths in glmnet's units
        weights = own[..., None, None] * np.concatenate([others, [[0]]])
        parts = weights.astype(float_dtype()), scales.free(kept)
        parts = [part[None] for part in parts] if self.search.joint else parts
        return Norm(*parts, axes=(-3, -1) if grouped and scales.means.shape[1] > 1 else ())

    def follow(self, strengths: Array, start: Array, tolerance: float, **options: Any) -> Followed:
        """`strengths` may be one row, or a few."""
        nodewise: Nodewise = options.pop("nodewise", self.nodewise)
        losses = Joint(nodewise) if self.search.joint else nodewise
        strengths = np.atleast_2d(strengths)
        padded = np.full((self.length, len(start)), np.nan)
        padded[: len(strengths)] = strengths
        norm, keep = options.pop("norm", self.norm), self.search.keep
        return follow(losses, norm, padded, start, tolerance=tolerance, keep=keep, **options)

    def select(self, random: Any, copies: int) -> tuple[Followed, Path]:
        """The solution at each problem's chosen strength, and the path that led to it."""
        search, null = self.search, self.follow(UNBOUNDED, self.zeros, AT_CHOICE)
        strengths, choice = self._plan(null)
        tolerance = AT_CHOICE if search.keep else ALONG
        path = self.follow(strengths, null.coefficients, tolerance, choice=choice)
        points, chosen = path.points, path.chosen
        criterion = 2 * self.counts * (points.score + choice.price * points.freedom)
        if search.folds:
            reached = np.where(np.isnan(points.score), np.nan, strengths)
            criterion = self._held_out(reached, null.coefficients, random, copies)
            chosen = np.nan_to_num(criterion, nan=np.inf).argmin(0).astype(np.int32)
        at_choice = strengths[chosen, np.arange(len(chosen))]
        final = self.follow(at_choice, path.coefficients, AT_CHOICE)
        details = {"freedom": points.freedom, "coefficients": points.coefficients}
        final = final._replace(converged=final.converged & path.converged)
        return final, Path(strengths, points.objective, None, criterion, chosen, details)

    def _plan(self, null: Followed) -> tuple[Array, Choice]:
        search, norm, ones = self.search, self.norm, np.ones(len(self.zeros))
        others = max(self.design.scales.varies.any(1).sum() - 1, 1)
        price = (np.log(self.counts) + 2 * search.gamma * np.log(others)) / (2 * self.counts) * ones
        never = -np.inf * ones
        if search.strengths is not None:
            return search.strengths[:, None] * ones, Choice(price, never, never, never, False)

        pulls = norm.sizes(null.last.gradient * norm.free)
        first = largest(pulls / np.where(norm.weights > 0, norm.weights, np.inf))
        is_wide = self.counts < others * self.zeros.shape[-1]
        strengths = first * np.where(is_wide, *SHORTEST[::-1]) ** np.linspace(0, 1, LENGTH)[:, None]
        strengths[0] *= 1 + 1e-4  # or rounding would let a predictor in
        scale = null.last.value if self.is_discrete else ones
        floor, enough = (0 * ones, ENOUGH * scale) if self.is_discrete else (never, never)
        hasty = not (search.folds or search.keep)
        if not hasty:
            floor = never
        elif not np.any(is_wide):
            # The loss at the path's end bounds all the others, so the search can stop early.
            end = self.follow(strengths[-1], null.coefficients, ROUGH, max_steps=ROUGH_STEPS)
            floor = np.where(end.converged, end.last.value - ROUGH**2, floor)
        return strengths, Choice(price, floor, LEAST_GAIN * scale, enough, hasty)

    def _held_out(self, strengths: Array, start: Array, random: Any, copies: int) -> Array:
        """The mean loss on rows that were left out, at each strength."""
        folds = self.search.folds or 1
        counts = copies * self.weights.max(0)[: self.weights.shape[1] // copies]
        parts = np.eye(folds)[random.permutation(len(counts)) % folds]
        if counts.max() > 1 and np.allclose(counts, np.round(counts)):  # a row stands for many
            parts = random.multinomial(np.round(counts).astype(int), np.ones(folds) / folds)
            parts = parts / np.maximum(counts, 1)[:, None]
        totals, criterion = np.maximum(self.weights.sum(1, keepdims=True), 1e-30), 0
        for part in np.tile(parts.T, copies):
            kept = self.weights * (1 - part)
            kept = kept / np.maximum(kept.sum(1, keepdims=True), 1e-30)
            blocks = map(self.design.in_blocks, (kept, self.weights * part / totals))
            fold = self.follow(strengths, start, ALONG, nodewise=self.nodewise.weighted(*blocks))
            criterion = criterion + fold.points.score
        return criterion
