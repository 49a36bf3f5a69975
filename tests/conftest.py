import io
import json
import os
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# Set before anything imports memcli, and inherited by the processes that tests start.
llama_index = Path(next(iter(find_spec("llama_index").submodule_search_locations)))
os.environ["TIKTOKEN_CACHE_DIR"] = str(llama_index / "core" / "_static" / "tiktoken_cache")
os.environ["MEMCLI_OFFLINE"] = "1"
os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
os.environ["LANGSMITH_TRACING"] = "false"


@pytest.fixture(autouse=True)
def db(tmp_path, monkeypatch):
    """The path of this test's database. Nothing reaches the user's own folders."""
    for name in ("MEMCLI_SESSION", "MEMCLI_ENCODING", "FORCE_COLOR", "NO_COLOR", "PAGER", "LINES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delenv("MEMCLI_REDACT", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "claude"))
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "codex"))
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("MEMCLI_DB", str(tmp_path / "memory.db"))
    return tmp_path / "memory.db"


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a command in this process."""

    import memcli.cli.commands  # noqa: F401
    from memcli.cli.app import run

    def invoke(*arguments, stdin=""):
        raw = stdin if isinstance(stdin, bytes) else stdin.encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(raw))))
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return invoke
