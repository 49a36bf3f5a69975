"""Commands and integrations use no private names, and heavy libraries load only when needed.

`lint-imports` checks which package may import which. Its rules are in pyproject.toml.
"""

import ast
import subprocess
import sys

import pytest

from tests.conftest import SLOW_FILES
from tests.paths import ROOT


def private_names(source):
    """Yield the private names of others, and `Session.log` and `Catalog.db`, which are stores."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            yield from (alias.name for alias in node.names if is_private(alias.name))
        elif isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            into_store = node.attr in ("log", "db") and owner.endswith(("session", "catalog"))
            if into_store or (is_private(node.attr) and owner not in ("self", "super()")):
                yield node.attr


def is_private(name):
    documented = "_asdict", "_replace", "_exit"
    return name[0] == "_" and not name.endswith("__") and name not in documented


@pytest.mark.parametrize("package", ["cli", "integrations"])
def test_commands_and_integrations_use_no_private_names(package):
    paths = sorted((ROOT / "memcli" / package).rglob("*.py"))
    assert paths
    assert [(path, name) for path in paths for name in private_names(path.read_text())] == []


@pytest.mark.parametrize(
    ("source", "name"),
    [("memory._log.read()", "_log"), ("env.session.log.read()", "log"), ("from a import _b", "_b")],
)
def test_each_use_of_a_private_name_is_found(source, name):
    assert list(private_names(source)) == [name]


@pytest.mark.parametrize("module", ["memcli", "memcli.cli.commands"])
def test_starting_imports_nothing_heavy(module):
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True
    )
    heavy = {"a2a", "agents", "fastembed", "httpx", "jinja2", "langchain", "mcp", "numpy", "openai"}
    heavy |= {"prompt_toolkit", "pydantic_ai", "smolagents", "sqlite_utils", "textual", "tiktoken"}
    assert heavy.isdisjoint(loaded.split())


def test_no_slow_file_was_renamed_into_the_quick_run():
    assert [pattern for pattern in SLOW_FILES if not any((ROOT / "tests").glob(pattern))] == []
