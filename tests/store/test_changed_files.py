"""A session is known by its own id: its file may move, grow, be edited or lose lines."""

import json
import os
import random
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from memcli.session.catalog import Catalog
from memcli.session.imports import Options, import_file, stored_run
from tests.invented import ClaudeCode, Codex, invented
from tests.paths import CASES
from tests.programs import memcli_process, write_trace

SECRET = "zqxjkvbwsecret"


def transcript(*turns, id="s", **more):
    """A Claude Code session. Each turn is a task, a call, its result and a reply."""
    lines = []
    for number, word in turns:
        call = {"type": "tool_use", "id": f"c{number}", "name": "Read", "input": {"path": number}}
        result = {"type": "tool_result", "tool_use_id": f"c{number}", "content": f"It has {word}"}
        said = [f"Look at crate {number} for {word}", [call], [result], f"Crate {number} is fine."]
        for at, content in enumerate(said):
            role = "assistant" if at % 2 else "user"
            message = {"role": role, "content": content}
            if at % 2:
                message |= {
                    "id": f"m{number}{at}",
                    "usage": {"input_tokens": 9, "output_tokens": 1},
                }
            line = {"type": role, "uuid": f"u{number}{at}", "sessionId": id, "message": message}
            line["parentUuid"] = lines[-1]["uuid"] if lines else None
            lines.append(line | {"timestamp": f"2026-01-05T10:{number:02}:0{at}Z"} | more)
    return lines


def turns(count, second="pears", **more):
    return transcript(*((n, second if n == 2 else "apples") for n in range(1, count + 1)), **more)


def without(lines, *places):
    return [line for at, line in enumerate(lines) if at not in places]


def names(cli):
    return sorted(each["name"] for each in cli("sessions", "--json").json)


def requests(cli):
    return sum(each["requests"] for each in cli("usage", "--all", "--json").json)


def export(cli, name="s"):
    return cli("export", "-s", name).out


def on_disk(db):
    return b"".join(path.read_bytes() for path in db.parent.glob(f"{db.name}*")).decode("latin-1")


def pinned_calls(db, name="s"):
    with closing(Catalog(db)) as catalog, catalog.open(name).log.read() as log:
        return sorted(log.step(n).call_id for n in log.state().pinned if log.step(n).id)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "old" / "s.jsonl"


@pytest.fixture
def elsewhere(tmp_path):
    return tmp_path / "new" / "s.jsonl"


def test_a_project_that_was_moved_and_renamed_in_its_transcript_is_one_session(cli, tmp_path):
    for state in ("before", "after"):
        shutil.rmtree(tmp_path / "projects", ignore_errors=True)
        cli("import", shutil.copytree(CASES / "moved" / state, tmp_path / "projects"))
    assert (names(cli), requests(cli)) == (["1b9e04de"], 3)
    assert "orchrd" not in export(cli, "1b9e04de")


@pytest.mark.parametrize("command", ["import", "replay"])
@pytest.mark.parametrize("name", ["s.jsonl", "renamed.jsonl"])
def test_a_file_that_grew_and_moved_keeps_its_notes_and_marks(cli, db, path, command, name):
    cli("import", write_trace(path, turns(2)))
    cli("note", "Mine", "-s", "s")
    cli("pin", "TR-2", "-s", "s")
    path.unlink()
    assert cli(command, write_trace(path.parent.parent / name, turns(3))).status == 0
    assert (names(cli), requests(cli), pinned_calls(db)) == (["s"], 6, ["c2"])
    assert "Mine" in export(cli)


def test_the_hook_briefs_a_moved_session_with_its_pinned_note(cli, path, elsewhere):
    cli("import", write_trace(path, turns(2)))
    cli("note", "Keep the ladder dry", "--pin", "-s", "s")
    path.unlink()
    event = {"hook_event_name": "SessionStart", "source": "compact", "session_id": "s"}
    event["transcript_path"] = str(write_trace(elsewhere, turns(3)))
    assert "ladder" in memcli_process("hook", "run", input=json.dumps(event), text=True).stdout
    assert names(cli) == ["s"]


def test_a_sub_agents_file_moves_with_its_parent(cli, tmp_path):
    for folder, count in (("old", 1), ("new", 2)):
        shutil.rmtree(tmp_path / "old", ignore_errors=True)
        write_trace(tmp_path / folder / "s.jsonl", turns(count))
        helper = turns(count, isSidechain=True, agentId="a1")
        write_trace(tmp_path / folder / "s" / "subagents" / "agent-a1.jsonl", helper)
        found = cli("import", tmp_path / folder, "--json").json["sessions"]
    assert [(each["name"], each["parent"], each["calls"]) for each in found] == [
        ("s", None, 2),
        ("agent-a1", "s", 2),
    ]


@pytest.mark.parametrize("way", ["in place", "moved", "grown", "cut short", "with a gap"])
def test_scrubbed_text_is_gone_from_everywhere(cli, db, path, elsewhere, way):
    def lines(word, count):
        return transcript((1, word), *((n, "apples") for n in range(2, count + 1)))

    cli("import", write_trace(path, lines(SECRET, 3)))
    cli("pin", "TR-1", "-s", "s")
    if way == "with a gap":
        cli("forget", "TR-2", "-s", "s", "--yes")
    with closing(Catalog(db)) as catalog:  # An open connection keeps the write-ahead log.
        session = catalog.open("s")
        session.mark("summary", session.steps("call", first=1), f"About {SECRET}")
        assert cli("search", SECRET, "-s", "s", "--json").json
        if way == "moved":
            path.unlink()
        scrubbed = lines("[removed]", {"grown": 4, "cut short": 2}.get(way, 3))
        told = cli("import", write_trace(elsewhere if way == "moved" else path, scrubbed)).err
        assert "replaced 2 edited steps" in told
        assert SECRET not in on_disk(db)
    assert (names(cli), pinned_calls(db)) == (["s"], ["c1"])
    assert "Look at crate 1 for [removed]" in cli("sessions", "--json").json[0]["title"]
    assert cli("search", "removed", "-s", "s", "--json").json
    assert "crate 3" in export(cli)
    assert "search index" not in cli("doctor").err


@pytest.mark.parametrize("erased", [True, False])
def test_a_scrubbed_title_is_gone(cli, db, path, erased):
    title = {"type": "custom-title", "customTitle": SECRET}
    cli("import", write_trace(path, [*turns(2), title]))
    if erased:
        cli("forget", "TR-2", "-s", "s", "--yes")
    cli("import", write_trace(path, [*turns(2), title | {"customTitle": "Crates"}]))
    assert SECRET not in on_disk(db)


def test_an_edited_file_with_no_id_is_known_by_its_times(cli, db, path):
    for word in (SECRET, "[removed]"):
        lines = turns(2, word)
        cli("import", write_trace(path, [line | {"sessionId": None} for line in lines]))
    assert (names(cli), SECRET in on_disk(db)) == (["s"], False)


@pytest.mark.parametrize("lost", [range(n, 12) for n in range(1, 12)] + [[n] for n in range(11)])
def test_a_file_that_lost_lines_loses_nothing(cli, path, lost):
    cli("import", write_trace(path, turns(3)))
    before = export(cli)
    cli("import", write_trace(path, without(turns(3), *lost)))
    assert (names(cli), export(cli)) == (["s"], before)
    cli("import", write_trace(path, without(turns(4), *lost)))
    assert (names(cli), requests(cli)) == (["s"], 8)
    assert [t["state"] for t in cli("memory", "-s", "s", "--json").json] == ["completed"] * 4


def test_a_request_whose_line_was_deleted_still_counts(cli, path):
    def write(lines):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"".join(lines))
        return path

    lines = invented(Codex, 0).splitlines(keepends=True)
    counts = [at for at, line in enumerate(lines) if b'"token_count"' in line]
    cli("import", write(lines[: counts[9]]))
    cli("import", write(without(lines, counts[4])))
    had = requests(cli)
    cli("import", write(lines))
    assert had == requests(cli)


def test_a_step_that_only_the_session_has_is_named_and_can_be_erased(cli, db, path):
    cli("import", write_trace(path, turns(3, SECRET)))
    shorter = without(turns(4, SECRET), 4, 5, 6)
    assert "keeps 2 steps" in cli("import", write_trace(path, shorter[:-4])).err
    cli("forget", "step-4", "TR-2", "-s", "s", "--yes")
    for lines in (shorter, turns(5, SECRET)):
        cli("import", write_trace(path, lines))
    assert SECRET not in on_disk(db)
    assert [t["id"] for t in cli("memory", "-s", "s", "--json").json] == [
        f"TR-{n}" for n in (1, 3, 4, 5)
    ]


def test_a_line_that_comes_back_leaves_marks_and_erasures_on_their_steps(cli, db, path):
    lines = transcript((1, "apples"), (2, "pears"), (3, SECRET), (4, "plums"))
    cli("import", write_trace(path, without(lines, 4, 5, 6, 7)))
    cli("forget", "step-4", "TR-2", "-s", "s", "--yes")
    cli("pin", "TR-3", "-s", "s")
    early = transcript((0, "figs"))
    cli("import", write_trace(path, early + without(lines, 4, 5, 6, 7)))
    assert (names(cli), pinned_calls(db), "figs" in export(cli)) == (["s"], ["c4"], True)
    assert SECRET not in on_disk(db)


@pytest.mark.parametrize("erased", [["step-4", "TR-2", "step-6"], []], ids=["steps", "session"])
@pytest.mark.parametrize("count", [2, 3])
def test_what_was_erased_stays_out_of_an_edited_and_moved_file(
    cli, db, path, elsewhere, erased, count
):
    cli("import", write_trace(path, turns(count, SECRET)))
    cli("forget", *erased, "-s", "s", "--yes")
    path.unlink()
    cli("import", write_trace(elsewhere, turns(4, f"{SECRET} too")))
    assert SECRET not in on_disk(db)
    assert names(cli) == ["s"] * bool(erased)
    assert not erased or "crate 3 for" in export(cli)
    [session] = cli("import", elsewhere, "--restore", "--json").json["sessions"]
    assert SECRET in export(cli, session["name"])


def test_an_erased_sessions_sub_agent_stays_out_however_it_was_edited(cli, db, path, elsewhere):
    def lines(word):
        helper = transcript((5, word), isSidechain=True, agentId="a1")
        return [*turns(2), *helper[:3]]

    cli("import", write_trace(path, lines(SECRET)))
    cli("forget", "-s", "s", "--yes")
    cli("import", write_trace(elsewhere, lines(f"{SECRET} too")))
    assert (names(cli), SECRET in on_disk(db)) == ([], False)


@pytest.mark.parametrize("stale", ["a/s.jsonl", "old/s.jsonl.bak", "z/s.jsonl"])
@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("was_imported", [True, False])
def test_a_stale_copy_changes_nothing(cli, db, tmp_path, path, stale, count, was_imported):
    if was_imported:
        cli("import", write_trace(path, turns(3, SECRET)))
    copy = write_trace(tmp_path / stale, turns(count, SECRET))
    write_trace(path, turns(3, "[removed]"))
    if was_imported:
        cli("import", path)
    os.utime(copy, (2e9, 2e9) if was_imported else (1e9, 1e9))
    cli("import", *sorted([copy, path]))
    [name] = names(cli)
    first = export(cli, name)
    for command, file in (("import", copy), ("import", path), ("replay", copy)):
        assert cli(command, file).status == 0
        assert export(cli, name) == first
    path.unlink()
    cli("import", copy)
    assert names(cli) == [name]
    assert SECRET not in on_disk(db)


def test_a_file_that_was_masked_is_still_masked_after_it_moves(cli, db, path, elsewhere):
    key = "AKIA" + "B" * 16
    cli("import", write_trace(path, turns(2, key)), "--redact")
    path.unlink()
    cli("import", write_trace(elsewhere, transcript((1, "apples"), (2, key), (3, key))))
    assert (names(cli), key in on_disk(db)) == (["s"], False)


def test_a_fork_with_its_parents_id_is_another_session(cli, path):
    fork = path.with_name("fork.jsonl")
    for more in ([], [(5, "figs")]):
        write_trace(path, transcript((1, "apples"), (2, "pears"), *more))
        write_trace(fork, transcript((1, "apples"), (3, "plums"), *more))
        cli("import", path, fork)
    assert names(cli) == ["fork", "s"]
    assert ("plums" in export(cli), "pears" in export(cli, "fork")) == (False, False)


@pytest.mark.parametrize(
    ("name", "other"),
    [("s.jsonl", [(7, "plums"), (8, "figs")]), ("other.jsonl", [(1, "plums"), (2, "figs")])],
)
@pytest.mark.parametrize("is_gone", [True, False])
def test_two_sessions_that_share_an_id_stay_apart(cli, path, elsewhere, name, other, is_gone):
    cli("import", write_trace(path, turns(2)))
    before = export(cli)
    if is_gone:
        path.unlink()
    cli("import", write_trace(elsewhere.with_name(name), transcript(*other)))
    assert (len(names(cli)), export(cli)) == (2, before)


def test_a_session_that_is_named_stands_apart(cli, path, elsewhere):
    cli("import", write_trace(path, turns(2)))
    cli("import", write_trace(elsewhere, turns(3)), "-s", "mine")
    assert names(cli) == ["mine", "s"]


def test_the_duplicates_of_a_released_database_are_joined(cli, db, tmp_path):
    shutil.copy(CASES.parent / "released" / "imports" / "duplicates.sqlite", db)
    assert len(names(cli)) == 8
    told = cli("import", write_trace(tmp_path / "x.jsonl", turns(1, id="x"))).err
    assert "'moved-2' was the same session as 'moved'" in told
    assert names(cli) == ["cut", "fork", "fork-2", "moved", "scrubbed", "x"]
    assert SECRET not in on_disk(db)
    for name in ("moved", "scrubbed", "cut"):
        assert all(note in export(cli, name) for note in ("First note", "Second note", "crate 3"))
        assert pinned_calls(db, name) == ["c1"]
        cli("import", write_trace(tmp_path / f"{name}.jsonl", turns(4, "[removed]", id=name)))
        assert "crate 4" in export(cli, name)
    assert len(names(cli)) == 6
    assert "was erased" in cli("task", "TR-2", "-s", "moved").err
    with closing(sqlite3.connect(db)) as sql:
        assert not sql.execute(
            "SELECT * FROM steps WHERE session NOT IN (SELECT id FROM sessions)"
        ).fetchall()


def stored(catalog):
    """Each session's run, whatever it is called."""
    runs = {each.run: stored_run(catalog.open(each.name)) for each in catalog.every()}
    assert len(runs) == len(catalog.every())
    return {key: replace(run, name=None, parent_name=None) for key, run in runs.items()}


@pytest.mark.parametrize("agent", [ClaudeCode, Codex])
@pytest.mark.parametrize("seed", range(8))
def test_any_history_of_a_file_ends_as_its_last_form_imported_once(tmp_path, agent, seed):
    draw, lines = random.Random(seed), invented(agent, seed, 25).splitlines(keepends=True)
    catalog, once = Catalog(":memory:"), Catalog(":memory:")
    path, length = tmp_path / "s.jsonl", 12
    for turn in range(9):
        change = draw.choice(["move", "grow", "edit", "cut"]) if turn else "grow"
        if change == "move" or (turn and draw.random() < 0.3):
            path.unlink()
            (path := tmp_path / str(turn) / "s.jsonl").parent.mkdir()
        if change == "edit":
            at = draw.randrange(min(length, len(lines)))
            lines[at] = lines[at].replace(b"Private words", b"Other words")
        length += {"grow": draw.randrange(20), "cut": -draw.randrange(length - 11)}.get(change, 0)
        path.write_bytes(b"".join(lines[: length if turn < 8 else None]))
        import_file(catalog, path, Options(growing=draw.random() < 0.5), reread=False)
    import_file(once, path, Options(), reread=False)
    assert stored(catalog) == stored(once)
