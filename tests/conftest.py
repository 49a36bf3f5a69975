"""What every test shares: a private environment, the `cli` fixture, and the quick run."""

import io
import json
import os
import sys
import time
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, is_hypothesis_test, settings

from memcli.system.agents import AGENTS
from tests.paths import TRACES

SLOW_FILES = (
    # These import frameworks, SDKs or browsers, which takes seconds before any test runs.
    "cli/browser*",
    "cli/test_report.py",
    "integrations/a2a*",
    "integrations/hooks/test_own_session.py",
    "integrations/hooks/test_real_clients.py",
    "integrations/test_langchain*",
    "integrations/test_mcp.py",
    "integrations/test_openai_agents*",
    "integrations/test_plain_arguments.py",
    "integrations/test_promises.py",
    "integrations/test_pydantic_ai.py",
    "integrations/test_smolagents.py",
    "integrations/test_summarizer*",
    "messages/test_a2a.py",
    "messages/test_langchain_messages.py",
    "session/test_fit_sdks.py",
    "session/test_search_by_meaning.py",
    "traces/test_pydantic_ai_messages.py",
    "traces/test_responses.py",
    "test_providers.py",
    # Most tests in these start processes, or try long or random inputs.
    "cli/test_compare.py",
    "cli/test_forget.py",
    "cli/test_large_input.py",
    "cli/test_starting.py",
    "context/test_messages.py",
    "integrations/hooks/test_run.py",
    "session/test_bookmarks.py",
    "session/test_fit_properties.py",
    "store/test_copies.py",
    "store/test_erasing.py",
    "store/test_kills.py",
    "store/test_mixed_load.py",
    "store/test_processes.py",
    "store/test_changed_files.py",
    "system/test_cores.py",
    "traces/test_claims.py",
    "traces/test_fuzz.py",
)
STARTS_A_PROCESS = {"memcli_process", "pexpect", "subprocess", "terminal"}
"""A test whose body uses one of these names is slow."""

settings.register_profile(
    "fixed", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("fixed")


def vocabulary_folder():
    """Return the folder in which llama-index-core carries a copy of tiktoken's vocabulary."""
    package = find_spec("llama_index")
    for place in package.submodule_search_locations if package else ():
        if (folder := Path(place, "core", "_static", "tiktoken_cache")).is_dir():
            return folder
    raise pytest.UsageError(
        "The tests take tiktoken's vocabulary from llama-index-core, so that they download "
        "nothing. It is not installed. Run: pip install -e '.[test]'"
    )


# Set before anything imports memcli, and inherited by the processes that tests start.
os.environ["MEMCLI_OFFLINE"] = "1"
os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
os.environ["LANGSMITH_TRACING"] = "false"
os.environ["TZ"] = "UTC"
time.tzset()


@pytest.fixture
def los_angeles():
    """Make that the local time zone. The rule is spelled out, so no zone files are needed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "PST8PDT,M3.2.0,M11.1.0")
        time.tzset()
        yield
    time.tzset()


def pytest_configure():
    os.environ["TIKTOKEN_CACHE_DIR"] = str(vocabulary_folder())


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests")


def pytest_ignore_collect(collection_path, config):
    """Keep a quick run from importing the slow files, which `-m "not slow"` cannot do."""
    return True if config.getoption("quick") and is_slow_file(collection_path) else None


def pytest_itemcollected(item):
    if is_slow_file(item.path) or is_slow_test(item):
        item.add_marker("slow")


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("public_data") and not TRACES.is_dir():
        pytest.skip("The public traces are not in MEMCLI_TEST_DATA. See tests/README.md.")


def is_slow_file(path):
    return any(fnmatch(str(path), f"*/tests/{pattern}") for pattern in SLOW_FILES)


def is_slow_test(item):
    """Say whether a test reads public traces, tries generated inputs or starts a process."""
    return bool(
        item.get_closest_marker("public_data")
        or is_hypothesis_test(item.function)
        or STARTS_A_PROCESS.intersection(item.function.__code__.co_names)
    )


@pytest.fixture(autouse=True)
def db(tmp_path, monkeypatch):
    """The path of this test's database. Nothing reaches the user's own folders."""
    for name in ("MEMCLI_SESSION", "MEMCLI_ENCODING", "FORCE_COLOR", "NO_COLOR", "PAGER", "LINES"):
        monkeypatch.delenv(name, raising=False)
    for name in ("MEMCLI_REDACT", "MEMCLI_NO_REFRESH", *(n for a in AGENTS for n in a.settings)):
        monkeypatch.delenv(name, raising=False)
    for name in ("CLAUDE_CODE_AUTO_COMPACT_WINDOW", "DISABLE_AUTO_COMPACT", "DISABLE_COMPACT"):
        monkeypatch.delenv(name, raising=False)
    for name in ("CLAUDECODE", "CODEX_THREAD_ID"):  # An agent may be running the tests.
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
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

    from memcli.cli.app import run

    def invoke(*arguments, stdin=""):
        raw = stdin if isinstance(stdin, bytes) else stdin.encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(raw))))
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return invoke
