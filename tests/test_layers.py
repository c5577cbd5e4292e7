import ast
from pathlib import Path

import pytest

import pljax

PACKAGE = Path(pljax.__file__).parent
ALLOWED = {
    "models": {"models"},
    "samplers": {"models", "samplers"},
    "estimators": {"models", "samplers", "estimators"},
}


@pytest.mark.parametrize("layer", ALLOWED)
def test_layers_import_only_downwards(layer):
    """At import time; `fit.plot` and `fit.save` reach the edge when they are called."""
    imported = set()
    for path in (PACKAGE / layer).glob("*.py"):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("pljax"):
                imported |= {f"{node.module}.{alias.name}".split(".")[1] for alias in node.names}
    assert {name for name in imported if not name.startswith("_")} == ALLOWED[layer]
