"""What the benchmarks share: interleaved timing, and a command line of sections."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"


def seconds(job: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(job())
    return time.perf_counter() - began


def warm_medians(jobs: dict[str, Callable[[], Any]], repeats: int = 5) -> dict[str, float]:
    """Seconds for each job, taking turns so that all meet the same load, after one warm-up."""
    rounds = [[seconds(job) for job in jobs.values()] for _ in range(repeats + 1)][1:]
    return dict(zip(jobs, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def report_rates(jobs: dict[str, tuple[Callable[[], Any], int]]) -> dict[str, float]:
    """Updates a nanosecond, from each job and its number of updates."""
    times = warm_medians({name: job for name, (job, _) in jobs.items()})
    rates = {name: updates / times[name] / 1e9 for name, (_, updates) in jobs.items()}
    for name, rate in rates.items():
        print(f"{name:34}{rate:8.3f} updates/ns")
    return rates


def run(sections: list[Callable[[argparse.Namespace], None]], **options: str) -> None:
    by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser()
    parser.add_argument("sections", nargs="*", help=f"any of {list(by_name)}; by default all")
    for name, description in options.items():
        parser.add_argument(f"--{name}", type=Path, help=description)
    arguments = parser.parse_args()
    device = jax.devices()[0].device_kind
    print(
        f"jax {jax.__version__}, Python {sys.version.split()[0]}, {os.cpu_count()} cores, {device}"
    )
    for name in arguments.sections or by_name:
        print(f"\n== {name}: {by_name[name].__doc__}", flush=True)
        by_name[name](arguments)
