"""The terms of an ERGM as Python objects, and what it takes to write another.

>>> from pljax.models import terms
>>> terms.edges() + terms.gwesp(0.5, fixed=True) + 'nodematch("sex")'
edges + gwesp(0.5, fixed=TRUE) + nodematch("sex")
"""

import inspect

from pljax.models.ergm import dyadic, structural
from pljax.models.ergm.dyadic import *  # noqa: F403
from pljax.models.ergm.forms import Degrees as Degrees
from pljax.models.ergm.forms import Dyadic as Dyadic
from pljax.models.ergm.forms import Partners as Partners
from pljax.models.ergm.formula import Formula, as_formula
from pljax.models.ergm.formula import term as term
from pljax.models.ergm.structural import *  # noqa: F403

ALIASES = {"triangles": "triangle", "ttriad": "ttriple", "ctriad": "ctriple", "nodemain": "nodecov"}
ALIASES |= {f"d{name}": name for name in ("esp", "dsp", "nsp", "gwesp", "gwdsp", "gwnsp")}

# What each name in a formula's text stands for.
BUILT_IN = {
    name: inspect.unwrap(value)
    for name, value in (vars(dyadic) | vars(structural)).items()
    if hasattr(value, "__wrapped__") and value.__name__ == name
}
BUILT_IN |= {alias: BUILT_IN[name] for alias, name in ALIASES.items()}


def offset(terms: Formula | str) -> Formula:
    """Terms whose coefficients are not estimated, but given to the model as `offsets`."""
    return Formula(tuple(c._replace(is_offset=True) for c in as_formula(terms).calls(BUILT_IN)))
