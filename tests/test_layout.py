"""Imports point one way, and heavy ones are lazy."""

import ast
import subprocess
import sys

import pytest

from tests.paths import ROOT

VALUES = {"errors", "values", "steps", "events", "window", "runs", "units", "redaction", "words"}
MACHINE = {"locations", "tokens", "embeddings"}
SERVICES = {"rolling", "contexts", "checks", "searching", "importer", "folders", "policies"}
# What each part may import, beside itself and the values.
MAY_IMPORT = {
    **dict.fromkeys(VALUES, frozenset()),
    **dict.fromkeys(MACHINE, MACHINE),
    "traces": set(),
    "store": MACHINE,
    "context": set(),
    "analysis": {"context"},
    **dict.fromkeys(
        SERVICES, below := MACHINE | SERVICES | {"store", "traces", "context", "analysis"}
    ),
    "memory": below,
    "integrations": below | {"memory"},
    "cli": below | {"memory", "integrations"},
    "__init__": {"memory"},
    "__main__": {"cli"},
}
ONLY_FOR = {
    "typer": "cli",
    "rich": "cli",
    "prompt_toolkit": "cli",
    "sqlite3": "store",
    "sqlite_utils": "store",
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    wrong = []
    for path in sorted((ROOT / "memcli").rglob("*.py")):
        part = path.relative_to(ROOT / "memcli").parts[0].removesuffix(".py")
        allowed = MAY_IMPORT[part] | VALUES | {part, "__version__"}
        for name in imported(path):
            package, inner = [*name.split("."), ""][:2]
            if (package == "memcli" and inner not in allowed) or ONLY_FOR.get(
                package, part
            ) != part:
                wrong.append(f"{path.relative_to(ROOT)} imports {name}")
    assert wrong == []


@pytest.mark.parametrize("module", ["memcli", "memcli.cli.commands"])
def test_starting_imports_nothing_heavy(module):
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True
    )
    heavy = {"a2a", "agents", "fastembed", "httpx", "jinja2", "langchain", "mcp", "numpy", "openai"}
    heavy |= {"prompt_toolkit", "smolagents", "sqlite_utils", "tiktoken"}
    assert heavy.isdisjoint(loaded.split())
