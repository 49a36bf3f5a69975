"""What a newcomer sees at 80 columns."""

import re

from memcli import ActionStep, Memory
from memcli.cli.app import GROUPS, registry
from memcli.cli.env import Shell
from memcli.cli.repl.completion import candidates
from tests.paths import CASES


def test_help_starts_with_import_and_cuts_no_sentence(cli):
    assert re.findall(r"^│ ([a-z]+) ", cli("--help").out, re.M)[0] == "import"
    listed = cli(stdin=":help all").out
    names = re.findall(r"^ :(\w+)", listed, re.M)
    assert names[0] == "import"
    assert names.index("memory") < names.index("context") < names.index("doctor")
    assert "…" not in listed
    assert max(map(len, listed.splitlines())) <= 80


def test_calls_are_named_without_their_json(cli, db):
    with Memory(db) as memory:
        for _ in range(2):
            memory.add(ActionStep("read", {"path": "a.tf"}, observation="bucket = 1"))
    assert dict(candidates(":task TR-1", Shell(current="default"))) == {"TR-1": "read a.tf"}
    assert "read a.tf" in cli("repeats").out
    assert "read a.tf" in cli("links", 2).out
    assert "None came from forgetting" in cli("repeats").out


def test_repeats_explains_each_cause_that_it_found(cli):
    cli("replay", CASES / "repeats.jsonl")
    out = cli("repeats").out
    causes = {each["cause"] for each in cli("repeats", "--json").json}
    assert set(re.findall(r"^  ([a-z]+)  +\w", out, re.M)) == causes
    assert "None came from forgetting" not in out


def test_a_title_comes_before_details_on_a_narrow_screen(cli, tmp_path, monkeypatch):
    title = "Find out why the nightly export job has stopped"
    trace = tmp_path / "nightly.jsonl"
    trace.write_text(f'{{"type": "task", "content": "{title}", "time": "2026-03-01T09:30:00Z"}}')
    cli("import", trace)
    assert title in cli("sessions").out
    monkeypatch.setenv("COLUMNS", "120")
    assert "09:30" in cli("sessions").out


def test_help_has_a_place_for_every_command_and_for_no_other(cli):
    assert list(registry().commands) == " ".join(GROUPS.values()).split()
    assert "Find and read sessions" in cli("--help").out


def test_an_empty_current_session_points_to_those_that_were_imported(cli):
    assert cli("usage").err == ""
    cli("import", "sample:checkout")
    assert "is empty. Choose another, as with `memcli use checkout`." in cli("usage").err
    for everywhere in (["usage"], ["repeats"], ["search", "cent"], ["compare", "checkout"]):
        assert cli(*everywhere, *["--all"] * (everywhere[0] != "compare")).err == ""
