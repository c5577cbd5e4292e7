"""Terms in degrees and shared partners, with the names and arguments of R's ergm."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pljax.models.ergm.context import Context, label, whole_numbers
from pljax.models.ergm.forms import Degrees, Partners, Summand
from pljax.models.ergm.formula import term

# A prefix of a term's name, to the ends of ties that it counts and the network that it needs.
SIDES = {
    "": ("both", "undirected"),
    "o": ("source", "directed"),
    "i": ("target", "directed"),
    "b1": ("source", "bipartite"),
    "b2": ("target", "bipartite"),
}


def _named(name: str, build: Callable[..., Any]) -> Any:
    build.__name__ = name
    return term(build)


def _geometric(decay: Any, fixed: bool) -> Summand:
    """w(k) = eᵃ (1 − (1 − e⁻ᵃ)ᵏ), for a decay a."""
    if decay is None or fixed is not True:
        raise ValueError(
            "its decay is not fixed, and pljax does not estimate decays; give one, with fixed=TRUE"
        )
    if not isinstance(decay, int | float | np.number) or not 0 <= decay <= 30:
        raise ValueError(f"the decay must be a number from 0 to 30; got {decay!r}")
    log_ratio = math.log1p(-min(math.exp(-decay), 1 - 2**-53))
    return lambda count: -math.exp(decay) * np.expm1(count * log_ratio)


def _alternating(lambda_: Any, fixed: bool) -> Summand:
    if not isinstance(lambda_, int | float | np.number) or not lambda_ >= 1:
        raise ValueError(f"lambda must be a number, at least 1; got {lambda_!r}")
    return _geometric(math.log(lambda_), fixed)


def _degree_terms(side: str) -> tuple[Any, Any, Any, Any]:
    ends, kind = SIDES[side]

    def form(context: Context, names: list[str], function: Summand) -> Degrees:
        context.require(kind)
        return Degrees(names, function, context.size, ends)

    def degree(context: Context, d: Any) -> Degrees:
        """The nodes of degree `d`."""
        d = whole_numbers(d, 0)
        return form(context, [f"{side}degree{each}" for each in d], lambda degree: degree == d)

    def star(context: Context, k: Any) -> Degrees:
        """The sets of `k` ties at one node."""
        from scipy.special import comb

        k = whole_numbers(k, 1)
        return form(
            context, [f"{side or 'k'}star{each}" for each in k], lambda d: comb(d, k).round()
        )

    def weighted(context: Context, decay: Any = None, fixed: bool = False) -> Degrees:
        """Σ over nodes of w(degree)."""
        w = _geometric(decay, fixed)
        return form(context, [f"gw{side}deg.fixed.{label(decay)}"], w)

    def alternating(context: Context, lambda_: float, fixed: bool = False) -> Degrees:
        """Σ over k ≥ 2 of (−1/λ)ᵏ⁻² × the k-stars (Snijders et al. 2006)."""
        w = _alternating(lambda_, fixed)
        names = [f"alt{side or 'k'}star.{label(lambda_)}"]
        return form(context, names, lambda degree: lambda_ * (degree - w(degree)))

    return (
        _named(f"{side}degree", degree),
        _named(f"{side or 'k'}star", star),
        _named(f"gw{side}degree", weighted),
        _named(f"alt{side or 'k'}star", alternating),
    )


degree, kstar, gwdegree, altkstar = _degree_terms("")
odegree, ostar, gwodegree, altostar = _degree_terms("o")
idegree, istar, gwidegree, altistar = _degree_terms("i")
b1degree, b1star, gwb1degree, altb1star = _degree_terms("b1")
b2degree, b2star, gwb2degree, altb2star = _degree_terms("b2")


@term
def isolates(context: Context) -> Degrees:
    """The nodes with no tie."""
    return Degrees(["isolates"], lambda degree: degree == 0, context.size)


@term
def concurrent(context: Context) -> Degrees:
    """The nodes with two ties or more."""
    context.require("undirected")
    return Degrees(["concurrent"], lambda degree: degree >= 2, context.size)


def _partner_terms(stem: str, alternating_name: str) -> tuple[Any, Any, Any]:
    """Over ties ("esp"), all pairs ("dsp"), untied pairs ("nsp"), or the pairs of one mode."""
    ends, kind = SIDES[stem[:-3]]

    def typed(context: Context, type: str) -> str:
        return f".{type}" if context.network.directed else ""

    def form(context: Context, names: list[str], f: Summand, type: str) -> Partners:
        context.require(*([kind] if stem[:-3] else ["undirected", "directed"]))
        type = type if context.network.directed else "OTP"
        edgewise = {"esp": {type: f}, "nsp": {type: lambda count: -1.0 * f(count)}}.get(stem)
        return Partners(names, context.size, edgewise, None if stem == "esp" else {type: f}, ends)

    def counted(context: Context, d: Any, type: str = "OTP") -> Partners:
        """The pairs with `d` shared partners."""
        d = whole_numbers(d, 0)
        names = [f"{stem}{typed(context, type)}{each}" for each in d]
        return form(context, names, lambda count: count == d, type)

    def weighted(
        context: Context,
        decay: Any = None,
        fixed: bool = False,
        cutoff: Any = 30,
        type: str = "OTP",
    ) -> Partners:
        """Σ over pairs of w(shared partners). As in ergm, a fixed decay ignores `cutoff`."""
        w = _geometric(decay, fixed)
        return form(context, [f"gw{stem}{typed(context, type)}.fixed.{label(decay)}"], w, type)

    def alternating(
        context: Context, lambda_: float, fixed: bool = True, type: str = "OTP"
    ) -> Partners:
        """The alternating form of Snijders et al. (2006): the weighted one, at a decay of log λ."""
        w = _alternating(lambda_, fixed)
        return form(
            context, [f"{alternating_name}{typed(context, type)}.{label(lambda_)}"], w, type
        )

    return (
        _named(stem, counted),
        _named(f"gw{stem}", weighted),
        _named(alternating_name, alternating),
    )


esp, gwesp, alttriangle = _partner_terms("esp", "alttriangle")
dsp, gwdsp, alttwopath = _partner_terms("dsp", "alttwopath")
nsp, gwnsp, _ = _partner_terms("nsp", "")
b1dsp, gwb1dsp, altb1twopath = _partner_terms("b1dsp", "altb1twopath")
b2dsp, gwb2dsp, altb2twopath = _partner_terms("b2dsp", "altb2twopath")


def _triples(context: Context, name: str, **shares: float) -> Partners:
    edgewise = {kind: lambda count, s=share: s * count for kind, share in shares.items()}
    return Partners([name], context.size, dict(edgewise))


@term
def triangle(context: Context) -> Partners:
    """The triangles; in a directed network, `ttriple` + `ctriple`."""
    shares = {"OTP": 1, "ITP": 1 / 3} if context.network.directed else {"OTP": 1 / 3}
    return _triples(context, "triangle", **shares)


@term
def ttriple(context: Context) -> Partners:
    """The triples i → k → j with i → j."""
    context.require("directed")
    return _triples(context, "ttriple", OTP=1)


@term
def ctriple(context: Context) -> Partners:
    """The cycles of three ties."""
    context.require("directed")
    return _triples(context, "ctriple", ITP=1 / 3)


@term
def transitiveties(context: Context) -> Partners:
    """The ties i → j with some two-path from i to j."""
    return Partners(["transitiveties"], context.size, {"OTP": lambda count: count > 0})


@term
def cyclicalties(context: Context) -> Partners:
    """The ties i → j with some two-path from j to i."""
    kind = "ITP" if context.network.directed else "OTP"
    return Partners(["cyclicalties"], context.size, {kind: lambda count: count > 0})


@term
def twopath(context: Context) -> Degrees | Partners:
    """The paths i → k → j with i ≠ j."""
    if context.network.directed:
        return Partners(["twopath"], context.size, dyadwise={"OTP": lambda count: count})
    return Degrees(["twopath"], lambda degree: degree * (degree - 1) / 2, context.size)
