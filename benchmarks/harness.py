"""What benchmarks share. A benchmark is a module here whose `run(folder)` yields `Result`s."""

from __future__ import annotations

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile

from memcli import ActionStep, Memory

HOME_VARIABLE = "MEMCLI_BENCHMARK_HOME"


@dataclass(frozen=True)
class Result:
    """It passes when `ratio` is at most `target`."""

    name: str
    ratio: float
    target: float
    detail: str = ""
    goal: float | None = None
    """A lower ratio that is wanted, and not reached yet."""

    def held_to(self, limit: float) -> Result:
        """Make the target a goal. The `limit` keeps today's figure from getting worse."""
        return replace(self, target=limit, goal=self.target)

    @property
    def passed(self) -> bool:
        return self.ratio <= self.target


@dataclass(frozen=True)
class Skipped:
    """A measurement that cannot be made on this computer."""

    name: str
    reason: str


def cpu_seconds() -> float:
    """User and system time of every thread, and of the child processes that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def compare(
    name: str,
    subject: Callable[[], object],
    baseline: Callable[[], object],
    *,
    target: float,
    rounds: int,
    operations: int = 1,
) -> Result:
    """The median ratio of CPU time over `rounds`, after one to warm up.

    The two take turns at going first, so that a change in the machine's load falls on both.
    `operations` is how many a call performs, and only scales the times shown.
    """
    subject()
    baseline()
    ours: list[float] = []
    theirs: list[float] = []
    turns = [(subject, ours), (baseline, theirs)]
    for _ in range(rounds):
        for work, times in turns:
            start = cpu_seconds()
            work()
            times.append((cpu_seconds() - start) / operations)
        turns.reverse()
    return from_times(name, ours, theirs, target=target)


def from_times(
    name: str, ours: Sequence[float], theirs: Sequence[float], *, target: float
) -> Result:
    """For a benchmark that takes its own times, in seconds, one on each side in each round."""
    ratio = median(one / other for one, other in zip(ours, theirs, strict=True))
    detail = f"{_shown(median(ours))} against {_shown(median(theirs))}"
    return Result(name, ratio, target, detail)


def _shown(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def launch(
    folder: Path,
    expected: bytes,
    *arguments: object,
    given: bytes = b"",
    variables: Mapping[str, str] = {},
) -> None:
    # Both sides get compiled bytecode, as an installed program has.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env |= {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "COLUMNS": "80"}
    env |= {**variables, "XDG_DATA_HOME": str(folder)}
    command = [sys.executable, *map(str, arguments)]
    shown = subprocess.run(command, env=env, input=given, check=True, stdout=subprocess.PIPE).stdout
    if expected not in shown:
        raise SystemExit(f"{command} did not print {expected!r}.")


def beside_a_writer(command: list[str], database: Path) -> tuple[float, str]:
    """The longest of the appends made every 20 ms while a command ran, and what it printed."""
    longest = 0.0
    with Memory(database, "live") as memory, TemporaryFile("w+") as shown:
        memory.add(ActionStep("start"))
        with subprocess.Popen(command, stdout=shown) as running:
            while running.poll() is None:
                start = time.monotonic()
                memory.add(ActionStep("ping", observation="x" * 2000))
                longest = max(longest, time.monotonic() - start)
                time.sleep(0.02)
        if running.returncode:
            raise SystemExit(f"{command} failed.")
        shown.seek(0)
        return longest, shown.read()
