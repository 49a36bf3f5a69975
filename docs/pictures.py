"""Makes browser.png from the sample "checkout". It needs the `test` extra, and Chromium."""

from __future__ import annotations

import asyncio
import re
import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

from memcli.cli.browser.app import Browser
from memcli.cli.browser.state import ViewSettings
from memcli.cli.files import samples
from memcli.policies import adaptive
from memcli.session.catalog import Catalog
from memcli.session.imports import Options, import_file

TALLER = "<style>g[class$=matrix] { font-size: 21.3px !important }</style>"
"""So that the font's blocks and lines meet those of the next row."""


async def drawing() -> str:
    """The browser at the sample's compaction, as SVG."""
    catalog = Catalog(":memory:")
    import_file(catalog, samples()["sample:checkout"], Options(), reread=True)
    browser = Browser(catalog, "checkout", ViewSettings(adaptive(), 16_000))
    async with browser.run_test(size=(128, 35)) as pilot:
        await pilot.press("c")
        await browser.workers.wait_for_complete()
        await pilot.pause()
        return browser.export_screenshot(title="memcli browse checkout")


def save(svg: str, path: Path) -> None:
    offline = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.S)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = chromium.new_page(viewport={"width": 1610, "height": 1000})
        page.set_content(offline.replace("Fira Code", "DejaVu Sans Mono") + TALLER)
        page.locator("svg").screenshot(path=path, omit_background=True)


if __name__ == "__main__":
    save(asyncio.run(drawing()), Path(__file__).with_name("browser.png"))
