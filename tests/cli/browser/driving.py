"""The browser under Textual's pilot, read as its user reads it: from the screen."""

import asyncio
import os
from contextlib import asynccontextmanager, closing
from functools import wraps

from memcli.cli.browser.app import Browser
from memcli.cli.browser.state import ViewSettings
from memcli.policies import adaptive
from memcli.session.catalog import Catalog


def piloted(test):
    @wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return run


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await self.settle()

    async def type(self, sign, text):
        await self.press(sign, *text, "enter")

    async def settle(self):
        await self.pilot.pause()
        await self.until(
            lambda: all(w.is_finished or w.group == "follow" for w in self.app.workers)
        )
        await self.pilot.pause()

    async def until(self, condition):
        for _ in range(600):
            if condition():
                return
            await self.pilot.pause(0.05)
        raise AssertionError("\n".join(self.rows()))

    async def click(self, words, times=1):
        y, row = next((y, row) for y, row in enumerate(self.rows()) if words in row)
        await self.pilot.click(offset=(row.index(words), y), times=times)
        await self.settle()

    def rows(self, panel=None):
        rows = [strip.text for strip in self.app.screen._compositor.render_strips()]
        x, y, width, height = self.app.screen.query_one(panel).region if panel else (0, 0, 999, 999)
        return [row[x : x + width] for row in rows[y : y + height]]

    def sees(self, panel=None):
        """The words of the screen or of a panel, on one line."""
        return " ".join(" ".join(row.strip("│ ") for row in self.rows(panel)).split())

    def row(self, words):
        return next(row for row in self.rows("StepList") if words in row)

    @property
    def step(self):
        return int(self.rows("StepList")[-1].strip("╰─ ").split()[0].replace(",", ""))


@asynccontextmanager
async def browsing(session, size=(140, 40), budget=16_000, **settings):
    with closing(Catalog(os.environ["MEMCLI_DB"])) as catalog:
        browser = Browser(catalog, session, ViewSettings(adaptive(), budget, **settings))
        async with browser.run_test(size=size, notifications=True) as pilot:
            user = User(pilot)
            await user.settle()
            yield user
