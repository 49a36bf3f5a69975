"""A home folder with coding agents' sessions, and running memcli and ccusage in it."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import HOME_VARIABLE, launch
from benchmarks.importing import FOLDER_BYTES, USUAL_FILE, claude_session, write_session
from memcli.system.agents import AGENTS, CLAUDE_CODE, CODEX
from memcli.system.locations import cache_folder


class Home:
    """The home folder that `--home` names, which is only read, or else an invented one."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self.database = scratch, scratch / "home.db"
        given = os.environ.get(HOME_VARIABLE)
        self.path = Path(given).absolute() if given else _invented(scratch / "home")
        self._env = {name: "" for agent in AGENTS for name in agent.settings}
        self._env |= {"HOME": str(self.path), "XDG_CACHE_HOME": str(cache_folder().parent)}

    def transcripts(self) -> list[Path]:
        agents = CLAUDE_CODE, CODEX
        return [file for each in agents for file in each.traces_in(self.path / each.folder)]

    def memcli(self, expected: bytes, *arguments: str, given: bytes = b"") -> None:
        command = "-m", "memcli", "--db", self.database, *arguments
        launch(self._scratch, expected, *command, given=given, variables=self._env)

    def ccusage(self, program: Path, report: str) -> None:
        env = {"HOME": str(self.path), "XDG_CACHE_HOME": str(self._scratch)}
        done = subprocess.run([program, report, "--offline"], env=env, capture_output=True)
        if b"Total" not in done.stdout:
            raise SystemExit(f"ccusage {report} printed no total: {done.stderr!r}")


def find_ccusage() -> Path | None:
    """Return the native program behind npm's `ccusage`, which would add the start of Node."""
    if not (script := shutil.which("ccusage")):
        return None
    folders = Path(script).resolve().parents
    found = (
        program
        for folder in folders
        for program in folder.glob(f"node_modules/@ccusage/ccusage-{sys.platform}-*/bin/ccusage")
    )
    return next(found, None)


def _invented(home: Path) -> Path:
    for seed in range(FOLDER_BYTES // USUAL_FILE):
        codex = home / f".codex/sessions/2026/02/03/rollout-2026-02-03T09-00-00-{seed:08}.jsonl"
        path = codex if seed % 2 else home / f".claude/projects/-srv-shop/session-{seed:08}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_session(path, seed, USUAL_FILE)
    for run in ("figs", "limes", "pears"):  # Those above have no prompt, and so no title.
        prompt = claude_session(run).user(f"Count the {run} in stock")
        (home / f".claude/projects/-srv-shop/{run}.jsonl").write_text(f"{json.dumps(prompt)}\n")
    return home
