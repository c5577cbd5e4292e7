"""A fit as a table, in text and in HTML."""

from html import escape
from typing import Any

import equinox as eqx
import jax
import numpy as np

from pljax.estimators.coordinates import Layout

MAX_ROWS = 60
METHODS = {
    "mple": "maximum pseudo-likelihood",
    "adaptive_pl": "adaptive pseudo-likelihood",
    "nodewise_mple": "nodewise pseudo-likelihood",
    "giso": "interaction screening",
    "sparse_graph": "neighbourhood selection",
    "mle": "exact maximum likelihood",
    "ee": "Equilibrium Expectation",
    "cd": "contrastive divergence",
    "structural_em": "structural EM",
    "nal": "the node-average likelihood",
    "em": "EM",
    "local": "the locally complete rows",
    "clusterpath": "the clusterpath",
    "emtp2": "the variogram under total positivity",
    "extremal_tree": "the minimum spanning tree",
    "variogram_fit": "the variogram",
}
HEADINGS = {
    "estimate": "estimate",
    "se": "std. error",
    "mc_error": "MC error",
    "t_ratio": "t-ratio",
}


def table(fit: Any) -> tuple[list[str], dict[str, np.ndarray]]:
    """Row names and columns, in the model's order of parameters."""
    layout = Layout(fit.theta)
    order = np.arange(layout.size)
    if type(fit.theta) is dict:
        places = layout.unravel(order.astype(float))
        keys = fit.theta if fit.model is None else fit.model.start()
        leaves = jax.tree.leaves([places[key] for key in keys])
        order = np.concatenate([v.ravel() for v in leaves if eqx.is_inexact_array(v)]).astype(int)
    if fit.model is not None and (listed := fit.model.listed(fit.theta)) is not None:
        order = order[layout.ravel(listed)[order] > 0]
    trees = {"estimate": fit.theta, "se": fit.se if fit.has_se else None}
    trees |= {"mc_error": fit.mc_error, "t_ratio": fit.t_ratio}
    columns = {name: layout.ravel(tree)[order] for name, tree in trees.items() if tree is not None}
    names = fit.names
    return [names[i] for i in order], columns


def _cells(fit: Any) -> list[list[str]]:
    if fit.model is not None and (own := fit.model.tabulate(fit.theta, fit.details or {})):
        more = [f"… {len(own) - 1 - MAX_ROWS:,} more", *[""] * (len(own[0]) - 1)]
        return own[: MAX_ROWS + 1] + [more] * (len(own) > MAX_ROWS + 1)
    names, columns = table(fit)
    formats = {"estimate": ".6g", "se": ".3g", "mc_error": ".2g", "t_ratio": ".2g"}
    cells = [["", *(HEADINGS[name] for name in columns)]]
    for i, name in enumerate(names[:MAX_ROWS]):
        cells.append([name, *(format(column[i], formats[key]) for key, column in columns.items())])
    if len(names) > MAX_ROWS:
        cells.append([f"… {len(names) - MAX_ROWS:,} more", *[""] * len(columns)])
    return cells


def _lines(fit: Any) -> tuple[str, list[list[str]], str]:
    title = "A custom model" if fit.model is None else fit.model.describe()
    if fit.data.rows > 1:
        title += f", {fit.data.rows:,} observations"
    verdict = "Converged" if fit.converged else f"NOT CONVERGED: {fit.message}"
    if fit.trace is not None:
        verdict += f" ({int(fit.trace.sweeps[-1]):,} sweeps)"
    if fit.details and "note" in fit.details:
        verdict += f". {fit.details['note'].array()[0]}"
    return f"{title}, fitted by {METHODS[fit.method]}", _cells(fit), verdict


def text(fit: Any) -> str:
    title, cells, verdict = _lines(fit)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rows = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells
    ]
    return "\n".join([title, *rows, verdict])


def html(fit: Any) -> str:
    title, cells, verdict = _lines(fit)

    def row(tag: str, values: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(value)}</{tag}>" for value in values) + "</tr>"

    body = row("th", cells[0]) + "".join(row("td", values) for values in cells[1:])
    # The classes keep a notebook from reading dollar signs in names as mathematics.
    opening = '<div class="tex2jax_ignore mathjax_ignore">'
    return f"{opening}<b>{escape(title)}</b><table>{body}</table><p>{escape(verdict)}</p></div>"
