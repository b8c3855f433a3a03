"""The command line that the benchmarks share."""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

# Works in the folder that it is given, and yields a line for each figure.
Measure = Callable[[Path], Iterator[str]]


def use_two_cores() -> None:
    """So that ranks crowd each other as they did for the documented figures."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])


def print_measures(description: str | None, measures: Mapping[str, Measure]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("measures", nargs="*", choices=measures, help="default: all")
    for name in parser.parse_args().measures or measures:
        with tempfile.TemporaryDirectory() as folder:
            for line in measures[name](Path(folder)):
                print(line, flush=True)
