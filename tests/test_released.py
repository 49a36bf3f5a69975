"""Programs that follow the docs keep working, and what a release stored keeps opening."""

import dataclasses
import inspect
import json
import re
import shutil
from importlib import import_module

import pytest

import memcli
from memcli.cli.app import registry
from tests.paths import CASES, ROOT

RELEASED = ROOT / "tests" / "released"
INTEGRATIONS = re.findall(r"(?m)^\| `(\w+)` \| `(\w+)` \|", (ROOT / "docs/python.md").read_text())
MODULES = ["memcli", "memcli.policies", *(f"memcli.integrations.{m}" for m, _ in INTEGRATIONS)]
PINNED = (RELEASED / "surface.txt").read_text().splitlines()


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


def assert_holds_the_released_sessions(cli):
    exported = lines_of(cli("export", "-s", "live").out + cli("export", "-s", "devops").out)
    released = lines_of((RELEASED / "format-1.jsonl").read_text())
    for now, then in zip(exported, released, strict=True):
        assert {key: now[key] for key in then if key != "version"} == {
            k: v for k, v in then.items() if k != "version"
        }
    assert "was erased" in cli("task", "TR-4", "-s", "live").err
    assert cli("search", "monday", "-s", "live", "--json").json[0]["id"] == "TR-1"
    assert "Paper arrives on Monday" in cli("context", "-s", "live").out


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.sqlite")), ids=lambda path: path.name)
def test_a_released_database_opens_whole(cli, db, path):
    shutil.copy(path, db)
    assert_holds_the_released_sessions(cli)
    assert cli("add", "More", "--json").json["id"] == "TR-6"
    assert cli("doctor").status == 0


def test_a_released_export_imports_whole(cli):
    sessions = cli("import", RELEASED / "format-1.jsonl", "--strict", "--json").json["sessions"]
    assert [session["name"] for session in sessions] == ["live", "devops"]
    assert_holds_the_released_sessions(cli)


def test_requests_and_what_the_agent_had_open_whole_from_schema_4_and_format_2(cli, db, tmp_path):
    released = lines_of((RELEASED / "format-2.jsonl").read_text())
    shutil.copy(RELEASED / "schema-4.sqlite", db)
    assert cli("import", RELEASED / "format-2.jsonl", "--db", tmp_path / "new.db").status == 0
    for path in (db, tmp_path / "new.db"):
        names = (line["name"] for line in released if line["type"] == "session")
        exported = lines_of("".join(cli("export", "-s", n, "--db", path).out for n in names))
        for now, then in zip(exported, released, strict=True):
            assert now | then | {"version": 0} == now | {"version": 0}
    assert "0 new steps" in cli("import", CASES / "recorded" / "codex-compaction.jsonl").out
    assert "was erased" in cli("task", "TR-1", "-s", "gaps").err


def test_what_fit_sent_opens_whole_from_schema_5_and_its_cuts_from_format_3(cli, db, tmp_path):
    shutil.copy(RELEASED / "schema-5.sqlite", db)
    for number, sent in enumerate(json.loads((RELEASED / "schema-5.json").read_text()), 1):
        shown = cli("context", "-s", "fitted", "--request", number, "--messages", "openai")
        assert shown.json == sent
    released = lines_of((RELEASED / "format-3.jsonl").read_text())
    assert cli("import", RELEASED / "format-3.jsonl", "--db", tmp_path / "new.db").status == 0
    for path in (db, tmp_path / "new.db"):
        exported = lines_of(cli("export", "-s", "fitted", "--db", path).out)
        for now, then in zip(exported, released, strict=True):
            assert now | then | {"version": 0} == now | {"version": 0}
        assert len(cli("compactions", "-s", "fitted", "--db", path, "--json").json) > 1


def test_prices_and_prompts_open_whole_from_schema_6_and_format_4(cli, db, tmp_path):
    shutil.copy(RELEASED / "schema-6.sqlite", db)
    released = lines_of((RELEASED / "format-4.jsonl").read_text())
    assert cli("import", RELEASED / "format-4.jsonl", "--db", tmp_path / "new.db").status == 0
    for path in (db, tmp_path / "new.db"):
        names = (line["name"] for line in released if line["type"] == "session")
        exported = lines_of("".join(cli("export", "-s", n, "--db", path).out for n in names))
        for now, then in zip(exported, released, strict=True):
            assert now | then | {"version": 0} == now | {"version": 0}
    cli("replay", "sample:checkout")
    assert "Round half up." in cli("brief").out


def parameters(name, function):
    yield name
    for at, each in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if each.kind is each.KEYWORD_ONLY else at
        yield f"{name}({each.name}) {place}{'' if each.default is each.empty else ' optional'}"


def members(name, kind):
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    yield from (f"{name}.{field.name}" for field in fields if field.name[0] != "_")
    for member, value in inspect.getmembers_static(kind):
        if member[0] != "_" and inspect.isfunction(value):
            yield from parameters(f"{name}.{member}", value)
        elif member[0] != "_" and isinstance(value, property):
            yield f"{name}.{member}"


def python_surface():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            if not (inspect.isclass(value) and issubclass(value, Exception)):
                yield from parameters(f"{module.__name__}.{name}", value)
            if inspect.isclass(value):
                yield from members(f"{module.__name__}.{name}", value)
    with memcli.Memory(":memory:") as memory:
        memory.add(memcli.ActionStep("read", observation="text"))
        returned = (
            memory.rolling,
            memory.context(),
            memory.check("read", {}),
            memory.search("text")[0],
        )
        for value in (*returned, memory.statements("a"), memory.novelty("a")):
            yield from members(type(value).__name__, type(value))


def json_fields(path, value):
    for item in value if isinstance(value, list) else [value]:
        for key, inner in item.items() if isinstance(item, dict) else ():
            yield f"{path}.{key}"
            if key not in ("args", "request", "extra"):
                yield from json_fields(f"{path}.{key}", inner)


def surface(cli):
    found = set(python_surface())
    for name, command in registry().commands.items():
        options = (each for each in command.params if each.param_type_name == "option")
        found |= {
            f"memcli {name} {spelling}"
            for each in options
            for spelling in (*each.opts, *each.secondary_opts)
        }
    cli("import", "sample:checkout")
    cli("replay", CASES / "repeats.jsonl")
    for line in {line[5:].partition(":")[0] for line in PINNED if line.startswith("json ")}:
        found |= set(json_fields(f"json {line}: ", cli(*line.split(), "--json").json))
    return found


@pytest.mark.slow
@pytest.mark.parametrize(("module", "name"), INTEGRATIONS)
def test_an_integration_exports_the_name_that_the_docs_list(module, name):
    assert import_module(f"memcli.integrations.{module}").__all__ == [name]


@pytest.mark.slow
def test_the_documented_names_options_and_json_fields_are_still_there(cli):
    assert sorted(set(PINNED) - surface(cli)) == [], "Programs rely on these."
