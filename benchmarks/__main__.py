"""`python -m benchmarks [NAME...]` prints a Markdown table, and exits 1 past a limit."""

from __future__ import annotations

import argparse
import os
import pkgutil
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import HOME_VARIABLE, Result, Skipped


def available() -> list[str]:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    return [each.name for each in modules if each.name != "harness" and each.name[0] != "_"]


def row(result: Result | Skipped) -> str:
    if isinstance(result, Skipped):
        return f"| {result.name} | | | | skipped | {result.reason} |"
    verdict = "pass" if result.passed else "MISS"
    figures = (
        "" if each is None else f"{each:.3g}" for each in (result.ratio, result.target, result.goal)
    )
    cells = result.name, *figures, verdict, result.detail
    return f"| {' | '.join(cells)} |"


def main() -> int:
    known = available()
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--home", help="a home folder with agents' sessions (default: invented)")
    given = parser.parse_args()
    names = given.names or known
    if given.home:
        if not Path(given.home).is_dir():
            parser.error(f"{given.home!r} is not a folder.")
        os.environ[HOME_VARIABLE] = given.home
    if unknown := [name for name in names if name not in known]:
        parser.error(f"{unknown[0]!r} is not a benchmark. Use any of: {', '.join(known)}.")

    print("| Benchmark | Ratio | At most | Goal | Result | Detail |")
    print("| --- " * 6 + "|")
    missed = False
    for name in names:
        with TemporaryDirectory(prefix="memcli-bench-") as folder:
            for result in import_module(f"benchmarks.{name}").run(Path(folder)):
                print(row(result), flush=True)
                missed |= isinstance(result, Result) and not result.passed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
