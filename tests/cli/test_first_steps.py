"""What a newcomer sees at 80 columns."""

import json
import re

from memcli import ActionStep, Memory
from memcli.cli.app import GROUPS, registry
from memcli.cli.env import Shell
from memcli.cli.repl.prompt import candidates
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
    assert "Every day" in cli("--help").out


def test_an_empty_current_session_points_to_those_that_were_imported(cli):
    assert cli("usage").err == ""
    cli("import", "sample:checkout")
    assert "Choose one, as with `memcli use checkout`." in cli("usage").err
    for everywhere in (["usage"], ["repeats"], ["search", "cent"], ["compare", "checkout"]):
        assert cli(*everywhere, *["--all"] * (everywhere[0] != "compare")).err == ""


def test_a_session_with_a_long_name_goes_by_its_short_id(cli, tmp_path):
    trace = tmp_path / "4f2a91c0-5d1e-4b7a-9c33-0e6f8a2d7b14.jsonl"
    common = {"sessionId": trace.stem, "timestamp": "2026-03-01T09:30:00Z"}
    reply = {"id": "m", "model": "claude-opus-4-5", "content": [{"type": "text", "text": "Done."}]}
    reply["usage"] = {"input_tokens": 900, "output_tokens": 20}
    lines = [
        common | {"type": role, "uuid": role, "message": {"role": role} | message}
        for role, message in (("user", {"content": "Mend the export"}), ("assistant", reply))
    ]
    trace.write_text("".join(json.dumps(each) + "\n" for each in lines))
    cli("import", trace)
    for command in ("usage", "savings"):
        assert "as with `memcli use 4f2a91c0`." in cli(command).err
    for write in (["pin", "step-1"], ["note", "Use tabs"]):
        assert f"give its whole name: '{trace.stem}'" in cli(*write, "-s", "4f2a91c0").err
    assert len(cli("sessions", "--json").json) == 1
    assert cli("use", "4f2a91c0").out == "Now in session '4f2a91c0'.\n"
    assert cli("savings").out.startswith("4f2a91c0 (Mend the export): 1 request")
    assert "session '4f2a91c0' never" in cli("compactions").out
    assert "session '4f2a91c0'." in cli("why", "zebra").err


def test_doctor_keeps_each_name_apart_from_its_detail(cli):
    rows = [line.split()[:2] for line in cli("doctor").out.splitlines()]
    assert rows == [[each["status"], each["check"]] for each in cli("doctor", "--json").json]


def test_help_shows_no_value_beside_a_flag(cli):
    for command in ([], *([name] for name in registry().commands)):
        out = cli(*command, "-h").out
        assert "--help" in out
        assert "<bool>" not in out


def test_search_takes_the_state_answered_that_it_shows(cli):
    lines = [
        {"type": "task", "content": "Please look at the deploy when you have a moment"},
        {"type": "message", "content": "It is fine."},
        *({"type": "task", "content": f"deploy {n}"} for n in range(6)),
    ]
    cli("add", stdin="\n".join(map(json.dumps, lines)))

    def steps(*options):
        return [hit["step"] for hit in cli("search", "deploy", "--json", *options).json]

    assert steps("--state", "submitted", "--limit", 1) != [1]
    assert steps("--state", "answered", "--limit", 1) == [1]
    assert steps("--state", "Answered", "--all") == [1]
    assert len(steps("--state", "submitted")) == 7
    assert steps("--state", "answered", "--at", 1) == []
    assert "submitted" in cli("search", "deploy", "--at", 1).out


def test_usage_says_when_since_left_out_every_request(cli):
    assert "no requests to count" in cli("usage", "--all", "--since", "7d").out
    cli("replay", "sample:checkout")
    count = sum(row["requests"] for row in cli("usage", "--all", "--json").json)
    for everywhere in (["--all"], []):
        said = " ".join(cli("usage", *everywhere, "--since", "2100-01-01").out.split())
        assert f"--since left out {count} earlier or undated requests." in said


def test_a_mistyped_database_is_named_and_not_created(cli, db, tmp_path):
    typo = tmp_path / "agnt.db"
    assert "There is no file" in cli("--db", typo, "show").err
    assert not typo.exists()
    cli("--db", typo, "note", "Now it exists.")
    assert cli("--db", typo, "show").err == ""


def test_the_repl_takes_a_command_pasted_from_the_manual(cli):
    cli("replay", "sample:checkout")
    assert cli(stdin="memcli log").out == cli("log").out != ""


def test_report_takes_redact_as_export_does(cli):
    cli("note", "DB_PASS=hunter2hunter2")
    assert "[REDACTED]" in cli("report", "--redact", "-o", "-").out
    assert "hunter2" not in cli("report", "--redact", "-o", "-").out
    assert "hunter2" in cli("report", "--no-redact", "-o", "-").out


def test_export_says_when_a_markdown_file_got_json(cli, tmp_path):
    cli("replay", "sample:checkout")
    assert "add --format markdown" in cli("export", "-o", tmp_path / "a.md").err
    assert "JSON" not in cli("export", "--format", "markdown", "-o", tmp_path / "b.md").err


def test_a_tilde_that_names_no_user_is_part_of_a_name(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("add", "Hello", "--db", "~no-such-user.db").status == 0
    assert cli("export", "--db", "~no-such-user.db", "-o", "~nor-this.jsonl").status == 0
    assert (tmp_path / "~nor-this.jsonl").exists()
