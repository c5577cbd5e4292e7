"""Write discrete Bayesian networks in the Bayesian Interchange Format."""

import itertools
import os
import re
from typing import Any

from pljax._tracing import PyTree
from pljax.io.atomic import replacing
from pljax.models.bayesnet.network import BayesianNetwork, require_network

# BIF has no quoting. Readers also look for its keywords inside words.
_SYNTAX = r'[%,;{}()|"/\\\x00-\x1f\x7f]|[^\S ]|^ | $|t(?=able\s*[\deE.+-])|d(?=efault\s*[\deE.+-])'


def write_bif(path: str | os.PathLike[str], model: BayesianNetwork, theta: PyTree) -> None:
    """Write a discrete network for pgmpy, bnlearn and other tools.

    Characters that BIF would read as syntax, and spaces in the names of nodes, are written as in
    a URL, which `urllib.parse.unquote` undoes.
    """
    theta = require_network(model).on_host(theta)
    if real := [node for node in model.nodes if node not in model.levels]:
        raise ValueError(f"BIF holds only discrete nodes, but {real[0]!r} is continuous")
    names = [_word(node, "| ") for node in model.nodes]
    for first, second in itertools.pairwise(sorted(names, key=str.lower)):
        if first.lower() == second.lower():
            raise ValueError(f"readers of BIF would take {first!r} and {second!r} for one node")
    # Without a comma between them, spaces would separate the levels.
    levels = [[_word(v, "" if len(own) > 1 else "| ") for v in own] for own in model.labels]
    lines = ["network unknown {", "}"]
    for name, own in zip(names, levels, strict=True):
        kind = f"  type discrete [ {len(own)} ] {{ {', '.join(own)} }};"
        lines += [f"variable {name} {{", kind, "}"]
    for node, name, parents in zip(model.nodes, names, model.parent_indices, strict=True):
        given = " | " * bool(parents) + ", ".join(names[i] for i in parents)
        lines.append(f"probability ( {name}{given} ) {{")
        rows = theta[node].reshape(-1, theta[node].shape[-1]).tolist()
        for labels, row in zip(itertools.product(*(levels[i] for i in parents)), rows, strict=True):
            head = f"({', '.join(labels)})" if parents else "table"
            lines.append(f"  {head} {', '.join(map(repr, row))};")
        lines.append("}")
    with replacing(path) as file:
        file.write("\n".join([*lines, ""]).encode())


def _word(label: Any, more: str) -> str:
    def escape(match: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in match[0].encode())

    return re.sub(_SYNTAX + more, escape, str(label))
