"""Real variables on a bounded domain."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from pljax._tracing import Array
from pljax.models.pairwise.base import Pairwise, namespace
from pljax.models.support import Interval


class PairwiseContinuous(Pairwise):
    """p(x) ∝ exp(Σᵢ nodes[i]·φ(xᵢ) + Σ_{i<j} φ(xᵢ)' edges[i, j] φ(xⱼ)), with each xᵢ in `domain`.

    Args:
        degree: k, for the basis φ(x) = (x, x², …, xᵏ).
        domain: (lower, upper), or an `Interval`.
        basis: instead, a JAX function from one number to its k features.
        names: of the variables. A fit to a data frame takes them from there.
    """

    support: Interval = eqx.field(static=True)
    degree: int = eqx.field(static=True)
    basis: Callable[[Array], Any] | None = eqx.field(static=True)

    def __init__(
        self,
        num_variables: int,
        degree: int | None = None,
        domain: Any = None,
        *,
        basis: Callable[[Array], Any] | None = None,
        names: Any = None,
    ) -> None:
        ends = (domain.lower, domain.upper) if isinstance(domain, Interval) else domain
        if np.shape(ends) != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
            raise ValueError(f"domain must be finite (lower, upper), in that order; got {domain!r}")
        order = domain.order if isinstance(domain, Interval) else Interval.order
        self.support = Interval(float(ends[0]), float(ends[1]), order)
        self.basis = basis
        if basis is not None:
            degree = self._checked_basis(degree)
        if not isinstance(degree, int | np.integer) or degree < 1:
            raise ValueError(f"degree must be a whole number, at least 1; got {degree!r}")
        self.degree = int(degree)
        self._set_up(num_variables, names)

    def _checked_basis(self, degree: int | None) -> int:
        features = self.expand(self.quadrature(self.support.order)[0]).astype(float)
        count, centred = features.shape[1], features - features.mean(0)
        if degree not in (None, count):
            raise ValueError(f"degree is {degree}, but the basis has {count} features")
        if not np.isfinite(features).all():
            raise ValueError(f"the basis must be finite throughout {self.support}")
        scales = abs(features).max(0) + 1e-30
        if np.linalg.matrix_rank(centred / scales, 1e-6) < count:
            raise ValueError("no feature of the basis may be constant, or a sum of the others")
        return count

    def arguments(self) -> dict[str, Any] | None:
        if self.basis is not None:
            return None
        return {
            "num_variables": self.num_variables,
            "degree": self.degree,
            "domain": (self.support.lower, self.support.upper),
            "names": self.stored_names,
        }

    @property
    def width(self) -> int:
        return self.degree

    @property
    def feature_names(self) -> list[Any]:
        return list(range(self.degree))

    @property
    def centre(self) -> Array:
        return self.expand(np.array((self.support.lower + self.support.upper) / 2))

    def expand(self, x: Array) -> Array:
        xp, basis = namespace(x), self.basis
        if basis is None:
            return xp.stack([x**power for power in range(1, self.degree + 1)], -1)
        with jax.ensure_compile_time_eval():
            features = jax.vmap(lambda value: jnp.ravel(jnp.asarray(basis(value))))(x.ravel())
            return namespace(features).asarray(features).reshape(*x.shape, -1)

    def quadrature(self, order: int) -> tuple[np.ndarray, np.ndarray]:
        nodes, weights = np.polynomial.legendre.leggauss(order)
        return self.support.lower + self.support.width * (nodes + 1) / 2, weights / 2
