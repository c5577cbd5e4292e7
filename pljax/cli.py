"""The `pljax` command."""

import argparse
import json
import sys
import warnings
from pathlib import Path
from typing import Any, NoReturn

import jax
import numpy as np

from pljax import ConvergenceWarning, Fit, estimators, models
from pljax.io.atomic import replacing, require_writable
from pljax.io.images import read_described

BUNDLED_IMAGE = Path(__file__).parent / "data" / "relief.png"
PLOT_FORMATS = ("png", "pdf", "svg", "jpg", "jpeg")
NOT_CONVERGED, BAD_INPUT, INTERRUPTED = 1, 2, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"pljax: {message}\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="pljax", description="Fit models with intractable normalising constants.")
    image = parser.add_subparsers(dest="command", required=True).add_parser(
        "image",
        help="fit an Ising or Potts model to an image",
        description="Fit an Ising model to an image, or a Potts model to a label image.",
        epilog="Exits with 1 if the fit did not converge, and with 2 on bad input.",
    )
    add = image.add_argument
    add(
        "file", nargs="?", type=Path, default=BUNDLED_IMAGE, help="by default, a bundled relief map"
    )
    add("--method", choices=("ee", "mle", "cd", "mple"), default="ee", help="by default, ee")
    add("--field", action="store_true", help="fit a field as well as the coupling")
    add("--states", type=int, metavar="Q", help="read Q labels and fit a Potts model")
    add("--threshold", type=float, metavar="GREY", help="lighter is +1; by default, Otsu's")
    add("--seed", type=int, default=0, help="by default, 0")
    add("--max-sweeps", type=int, metavar="N", help="when ee or cd gives up")
    add("--plot", type=Path, metavar="FILE", help="write the trace, and the image beside a draw")
    add("--save", type=Path, metavar="FILE", help="write the fit, for pljax.load")
    add("--json", action="store_true", help="print one JSON object")
    return parser


def main(argv: list[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return _image(arguments)
    except (OSError, ValueError) as error:
        name = getattr(error, "filename", None)
        print(f"pljax: {f'{name}: {error.args[1]}' if name else error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED


def _image(arguments: argparse.Namespace) -> int:
    _check(arguments)
    x, reading = read_described(
        arguments.file, threshold=arguments.threshold, states=arguments.states
    )
    if arguments.states is None:
        model = models.IsingLattice(x.shape, field=arguments.field)
    else:
        model = models.PottsLattice(x.shape, arguments.states, field=arguments.field)
    key = np.array(divmod(arguments.seed, 2**32), np.uint32)  # as jax.random.key, with no compiling
    limit = {} if arguments.max_sweeps is None else {"max_sweeps": arguments.max_sweeps}
    with warnings.catch_warnings(
        action="ignore", category=ConvergenceWarning
    ):  # the summary says it
        fit = getattr(estimators, arguments.method)(model, x, key=key, **limit)

    if arguments.json:
        print(json.dumps(_as_json(fit) | {"image": reading}), flush=True)
    else:
        print(f"{arguments.file.name}: {reading}\n{fit}", flush=True)
    if arguments.save:
        fit.save(arguments.save)
    if arguments.plot:
        figure = fit.plot(key=jax.random.fold_in(key, 1))
        with replacing(arguments.plot) as file:
            figure.savefig(file, format=arguments.plot.suffix[1:].lower(), dpi=150)
    return 0 if fit.converged else NOT_CONVERGED


def _check(arguments: argparse.Namespace) -> None:
    """What would otherwise fail only after the fit."""
    if not 0 <= arguments.seed < 2**64:
        raise ValueError(f"--seed must be from 0 to 2⁶⁴ − 1; got {arguments.seed}")
    if arguments.max_sweeps is not None and arguments.method not in ("ee", "cd"):
        raise ValueError("--max-sweeps applies only to --method ee and cd")
    if arguments.plot and arguments.plot.suffix[1:].lower() not in PLOT_FORMATS:
        raise ValueError(f"--plot needs a file ending in one of {PLOT_FORMATS}")
    taken = {arguments.file.resolve()}
    for path in filter(None, (arguments.plot, arguments.save)):
        require_writable(path)
        if path.resolve() in taken:
            raise ValueError(f"{path} is named twice, and would be overwritten")
        taken.add(path.resolve())


def _as_json(fit: Fit) -> dict[str, Any]:
    def numbers(tree: Any) -> Any:
        return tree and {
            k: np.where(np.isfinite(v), v, np.array(None)).tolist() for k, v in tree.items()
        }

    return {
        "theta": numbers(fit.theta),
        "se": numbers(fit.se),
        "converged": fit.converged,
        "message": fit.message,
        "mc_error": numbers(fit.mc_error),
        "t_ratio": numbers(fit.t_ratio),
        "method": fit.method,
    }
