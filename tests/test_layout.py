"""Imports point one way, the walls between the parts hold, and heavy imports are lazy."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest

from tests.paths import ROOT

# Each part may import those before it.
ORDER = [
    *("errors", "values", "steps", "system", "log", "text", "calls", "messages", "store", "traces"),
    *("context", "policies", "analysis", "session", "memory", "__init__", "integrations", "cli"),
    "__main__",
]
PURE = {"log", "calls", "messages", "context", "analysis"}
DOES_IO = {"system", "store", "traces"}
OUTSIDE = {"cli", "integrations"}
ONLY_FOR = {
    **dict.fromkeys(("typer", "rich", "prompt_toolkit", "textual"), "cli"),
    **dict.fromkeys(("sqlite3", "sqlite_utils"), "store"),
}


def sources():
    paths = {path.relative_to(ROOT).with_suffix(""): path for path in ROOT.glob("memcli/**/*.py")}
    return {".".join(name.parts): path.read_text() for name, path in paths.items()}


def imported(tree, modules):
    """Every module that is named in an import, also inside a function or for type checking."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                names = f"{node.module}.{alias.name}", node.module
                known = (m for name in names for m in (name, f"{name}.__init__") if m in modules)
                yield next(known, node.module)


def private_names(tree):
    """Others' private names, and `Session.log` and `Catalog.db`, which are the store's."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (alias.name for alias in node.names if is_private(alias.name))
        elif isinstance(node, ast.Attribute) and (owner := ast.unparse(node.value)) not in (
            "self",
            "super()",
        ):
            into_store = node.attr in ("log", "db") and owner.endswith(("session", "catalog"))
            if into_store or is_private(node.attr):
                yield node.attr


def is_private(name):
    documented = "_asdict", "_replace", "_exit"
    return name[0] == "_" and not name.endswith("__") and name not in documented


def may_import(part, module):
    package, other = [*module.split("."), ""][:2]
    if package != "memcli":
        return ONLY_FOR.get(package, part) == part
    barred = DOES_IO if part in PURE else {"store"} if part in OUTSIDE else ()
    return other not in barred and ORDER.index(other) <= ORDER.index(part)


def faults(modules):
    found, graph = [], {}
    for name, source in modules.items():
        part, tree = name.split(".")[1], ast.parse(source)
        graph[name] = set(imported(tree, modules))
        found += [f"{name} imports {each}" for each in graph[name] if not may_import(part, each)]
        found += [f"{name} uses {each}" for each in private_names(tree) if part in OUTSIDE]
    try:
        TopologicalSorter(graph).prepare()
    except ValueError as error:
        found.append(f"a circle: {' '.join(sorted(set(error.args[1])))}")
    return found


def test_the_layout_holds():
    assert faults(sources()) == []


@pytest.mark.parametrize(
    ("modules", "fault"),
    [
        ({"memcli.log.a": "import memcli.text.b"}, "memcli.log.a imports memcli.text.b"),
        ({"memcli.cli.a": "from memcli.store.b import B"}, "memcli.cli.a imports memcli.store.b"),
        ({"memcli.context.a": "import memcli.store.b"}, "memcli.context.a imports memcli.store.b"),
        ({"memcli.cli.a": "memory._log.read()"}, "memcli.cli.a uses _log"),
        ({"memcli.cli.a": "env.session.log.read()"}, "memcli.cli.a uses log"),
        (
            {
                "memcli.log.a": "from memcli.log import b",
                "memcli.log.b": "def f(): import memcli.log.a",
            },
            "a circle: memcli.log.a memcli.log.b",
        ),
    ],
)
def test_each_kind_of_breach_is_refused(modules, fault):
    assert faults(modules) == [fault]


def test_few_modules_are_loose_and_the_tests_mirror_the_packages():
    assert len([path for path in ROOT.glob("memcli/*.py") if path.name[0] != "_"]) <= 5
    folders = {path.parent.relative_to(ROOT / "tests") for path in ROOT.glob("tests/**/test_*.py")}
    assert [each for each in folders if not (ROOT / "memcli" / each).is_dir()] == []


@pytest.mark.parametrize("module", ["memcli", "memcli.cli.commands"])
def test_starting_imports_nothing_heavy(module):
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True
    )
    heavy = {"a2a", "agents", "fastembed", "httpx", "jinja2", "langchain", "mcp", "numpy", "openai"}
    heavy |= {"prompt_toolkit", "pydantic_ai", "smolagents", "sqlite_utils", "textual", "tiktoken"}
    assert heavy.isdisjoint(loaded.split())
