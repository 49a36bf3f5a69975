"""The browser's first screen and its cursor in a session of 5,000 steps, against one of 500."""

from __future__ import annotations

import asyncio
import gc
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.harness import Result, from_times
from memcli import ActionStep, TaskStep
from memcli.cli.browser.app import Browser
from memcli.cli.browser.state import ViewSettings
from memcli.log.events import Request
from memcli.policies import adaptive
from memcli.session.catalog import Catalog
from memcli.steps import CompactionStep

LARGE, SMALL = 5_000, 500
ROUNDS, MOVES, SIZE = 15, 10, (120, 40)
RECORDED = ViewSettings(adaptive(), 16_000, simulate=False)


def fill(catalog: Catalog, steps: int) -> None:
    session = catalog.open(str(steps))
    with session.atomic():
        for n in range(1, steps + 1):
            text = "\n".join(f"{line}\tdef part_{n % 300}_{line}(): pass" for line in range(1, 40))
            if n % 250 == 125:
                session.add(CompactionStep("The parts were read."))
            elif n % 50 == 1:
                session.add(TaskStep(f"Go on with part {n}", "user"))
            else:
                session.add_request(Request("model", 9_000 + (n + 125) % 250 * 450))
                session.add(ActionStep("Read", {"file_path": f"{n % 300}.py"}, observation=text))


async def settled(browser: Browser) -> None:
    """Wait for the analysis. The worker that looks for new steps never ends."""
    while any(not (each.is_finished or each.group == "follow") for each in browser.workers):
        await asyncio.sleep(0.05)


async def first_screen(catalog: Catalog, steps: int) -> float:
    """The CPU time of every thread, until a frame with the first step in it has been drawn."""
    drawn: list[float] = []

    class Timed(Browser):
        def post_display_hook(self) -> None:
            for panel in () if drawn else self.screen.query("StepList"):
                if panel.size and "Go on with part 1" in panel.render_line(0).text:
                    drawn.append(time.process_time())

    gc.collect()  # What the last round left is no cost of this one.
    start = time.process_time()
    browser = Timed(catalog, str(steps), RECORDED)
    async with browser.run_test(size=SIZE) as pilot:
        await pilot.press("m")
        await settled(browser)  # Or the analysis would run into the next round.
    return drawn[0] - start


async def moves(catalog: Catalog, steps: int) -> list[float]:
    browser, times = Browser(catalog, str(steps), RECORDED), []
    async with browser.run_test(size=SIZE) as pilot:
        await pilot.press("m")  # From the policy to the recorded context.
        await settled(browser)
        browser.screen.action_go(steps - ROUNDS * MOVES)
        await pilot.pause()
        for _ in range(ROUNDS):
            start = time.process_time()
            await pilot.press(*["down"] * MOVES)
            times.append((time.process_time() - start) / MOVES)
        if not browser.screen.navigator.at_end:
            raise SystemExit("The cursor did not move.")
    return times


def run(folder: Path) -> Iterator[Result]:
    with closing(Catalog(folder / "memory.db")) as catalog:
        for steps in (LARGE, SMALL):
            fill(catalog, steps)
        asyncio.run(first_screen(catalog, SMALL))
        pairs = [[asyncio.run(first_screen(catalog, n)) for n in (LARGE, SMALL)] for _ in range(5)]
        sizes = f"at {LARGE:,} steps / at {SMALL:,}"
        yield from_times(f"Browser: first screen {sizes}", *zip(*pairs, strict=True), target=1.5)
        large, small = (asyncio.run(moves(catalog, steps)) for steps in (LARGE, SMALL))
        yield from_times(f"Browser: a move of the cursor {sizes}", large, small, target=1.25)
