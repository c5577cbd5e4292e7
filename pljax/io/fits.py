"""Saving and loading fits: a NumPy .npz of arrays, with a JSON header and no pickle."""

import json
import os
import zipfile
import zlib
from collections import OrderedDict
from typing import Any

import equinox as eqx
import jax
import numpy as np

from pljax import models
from pljax._text import Text
from pljax._tracing import PyTree
from pljax.estimators.coordinates import Layout, path_name
from pljax.estimators.fit import Fit, Path, Trace, Undefined
from pljax.io.atomic import replacing
from pljax.models.ergm.model import is_network
from pljax.models.network import Network
from pljax.models.observations import Observations

FORMAT = "pljax fit"
VERSION = 2
DATA_FIELDS = ("x", "mask", "observed", "inputs", "site_weights", "row_weights")
FIT_FIELDS = ("theta", "status", "culprit", "mc_error", "t_ratio", "details")
RECORDS = {kind.__name__: kind for kind in (Network, Text)}  # saved as their `arguments()`
ADDED_IN_VERSION_2 = {"path": None, "details": None}


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    if np.ndim(fit.status):
        raise ValueError("these are several fits, made under vmap; save each fit[i]")
    model, name = None, type(fit.model).__name__
    if type(fit.model) is getattr(models, name, None) and (arguments := fit.model.arguments()):
        model = {"name": name, "arguments": arguments}
    content = {name: getattr(fit, name) for name in FIT_FIELDS} | {
        "method": fit.method,
        "model": model,
        "data": {name: getattr(fit.data, name) for name in DATA_FIELDS},
        "covariance": fit.variation if fit.has_se else None,
        "no_covariance": getattr(fit.uncertainty, "reason", None),
        "trace": None if fit.trace is None else fit.trace._asdict(),
        "path": None if fit.path is None else fit.path._asdict(),
    }
    arrays: dict[str, Any] = {}
    header = {"format": FORMAT, "version": VERSION, "fit": _encode(content, arrays)}
    with replacing(path) as file:
        np.savez_compressed(file, header=json.dumps(header), allow_pickle=False, **arrays)


def load(path: str | os.PathLike[str], *, model: models.Model | None = None) -> Fit:
    """Read a fit that `fit.save` wrote.

    A custom model is code, which is not saved. Without `model` its fit has its numbers, but
    cannot sample, and a network's weights come as a dict by their names.
    """
    saved = _read(path)
    if model is None and saved["model"] is not None:
        model = _built_in(**saved["model"])
    elif model is not None:
        if saved["data"]["x"].shape[1:] != model.shape and not is_network(model):
            shapes = f"{saved['data']['x'].shape[1:]}, but the model has {model.shape}"
            raise ValueError(f"{path}: the saved data have shape {shapes}")
        for name in ("theta", "mc_error", "t_ratio"):
            saved[name] = None if saved[name] is None else _shaped_for(model, saved[name], path)
    reason = saved["no_covariance"]
    return Fit(
        model=model,  # pyright: ignore[reportArgumentType]
        method=saved["method"],
        data=Observations(**saved["data"]),
        uncertainty=saved["covariance"] if reason is None else Undefined(reason),
        trace=saved["trace"] and Trace(**saved["trace"]),
        path=saved["path"] and Path(**saved["path"]),
        **{name: saved[name] for name in FIT_FIELDS},
    )


def _read(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            header = json.loads(str(arrays["header"]))
            if header["format"] != FORMAT:
                raise KeyError("format")
            if header["version"] <= VERSION:
                return ADDED_IN_VERSION_2 | _decode(header["fit"], arrays)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: is not a saved pljax fit, or is damaged") from error
    raise ValueError(
        f"{path}: has format version {header['version']}, and this pljax reads up to {VERSION}; "
        "upgrade pljax"
    )


def _built_in(name: str, arguments: dict[str, Any]) -> models.Model:
    if name not in models.__all__:
        raise ValueError(f"the saved model {name!r} is unknown to this pljax; upgrade pljax")
    return getattr(models, name)(**arguments)


def _shaped_for(model: models.Model, saved: PyTree, path: Any) -> PyTree:
    """The saved numbers in the containers of the model's θ."""
    start, found = model.start(), Layout(saved)
    if jax.tree.structure(start) == jax.tree.structure(saved):
        model.check(saved)
        return saved
    wanted = Layout(start)
    if wanted.names() != found.names():
        raise ValueError(f"{path}: the saved parameters are not those of this model")
    return wanted.unravel(found.ravel(saved))


def _encode(node: Any, arrays: dict[str, Any]) -> Any:
    if eqx.is_array(node):
        arrays[name := f"array{len(arrays)}"] = np.asarray(node)
        return {"array": name}
    if node is None or isinstance(node, str | int | float):
        return node
    if type(node) in RECORDS.values():
        return {type(node).__name__: _encode(node.arguments(), arrays)}
    if type(node) is dict:
        return {"dict": [[_encode(part, arrays) for part in item] for item in node.items()]}
    if type(node) in (list, tuple):
        return {type(node).__name__: [_encode(child, arrays) for child in node]}
    leaves = jax.tree.leaves_with_path(eqx.filter(node, eqx.is_array))
    return {"leaves": [[path_name(path), _encode(leaf, arrays)] for path, leaf in leaves]}


def _decode(node: Any, arrays: Any) -> Any:
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    if kind == "array":
        return arrays[content]
    if kind in RECORDS:
        return RECORDS[kind](**_decode(content, arrays))
    if kind in ("list", "tuple"):
        return {"list": list, "tuple": tuple}[kind](_decode(child, arrays) for child in content)
    # JAX keeps the order of an OrderedDict, which the covariance follows.
    container = {"dict": dict, "leaves": OrderedDict}[kind]
    return container((_decode(key, arrays), _decode(value, arrays)) for key, value in content)
