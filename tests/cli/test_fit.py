"""`memcli fit`: one line out for each line in."""

import gc
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import weakref
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memcli import Memory
from memcli.integrations import json_lines
from memcli.session.catalog import Catalog
from tests.paths import ROOT
from tests.programs import MEMCLI, jsonl
from tests.test_docs import snippets

QUESTION = {"role": "user", "content": "Wo ist das Paket für 東京?\u2028🙂"}
GOOD = {"session": "a", "messages": [QUESTION], "budget": 500}
PIPES = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)


def answers(cli, lines, *options):
    done = cli("fit", *options, stdin=lines if isinstance(lines, bytes) else jsonl(lines))
    assert done.status == 0
    return [json.loads(line) for line in done.out.splitlines()]


def growing_chat(topic):
    """Yield each request's messages, and the reply to them."""
    messages = []
    for turn in range(12):
        messages = [*messages, {"role": "user", "content": f"About {topic} {turn}. " * 20}]
        reply = {"role": "assistant", "content": f"Noted {topic} {turn}. " * 20}
        yield messages, reply
        messages = [*messages, reply]


@pytest.mark.parametrize("open_sessions", [1, 64])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"style": "anthropic", "system": "Be brief.", "cache": True, "reserve": 50},
        {"style": "responses", "policy": "trim", "tools": [{"type": "function", "name": "ls"}]},
    ],
)
def test_it_answers_as_python_does_however_few_sessions_stay_open(
    cli, monkeypatch, open_sessions, options
):
    monkeypatch.setattr(json_lines, "OPEN_SESSIONS", open_sessions)
    lines, expected = [], []
    with Memory(":memory:", "tea") as tea, Memory(":memory:", "rice") as rice:
        for turn in zip(growing_chat("tea"), growing_chat("rice"), strict=True):
            for memory, (messages, _) in zip((tea, rice), turn, strict=True):
                request = {"messages": messages, "budget": 1200, **options}
                lines.append({"session": memory.session, **request})
                sent, last = memory.fit(**request), memory.last_fit
                expected.append(
                    {"messages": sent, "tokens": last.tokens, "compacted": last.compacted}
                )
            for memory, (_, reply) in zip((tea, rice), turn, strict=True):
                lines.append({"session": memory.session, "reply": reply})
                memory.record_reply(reply)
                expected.append({})
        said = [step.parts for step in tea.steps()]
    assert any(each.get("compacted") for each in expected)
    assert answers(cli, lines) == expected
    with Memory(session="tea") as stored:
        assert [step.parts for step in stored.steps()] == said


BAD = {
    "not JSON": b"",
    "column 13": b'{"session": ',
    "not UTF-8, at byte 2": b'"\xff"',
    "a JSON object": b"[1]",
    "nested too deeply": b"[" * 100_000,
    "NaN": b'{"budget": NaN}',
    "too large": b'{"budget": 1e999}',
    'needs a "session"': {"messages": []},
    "cannot name a session": GOOD | {"session": " "},
    "either": {"session": "a"},
    '"messages" or "reply"': GOOD | {"reply": {}},
    "'buget' is not a field": GOOD | {"buget": 5},
    "'budget' is not a field": {"session": "a", "reply": {}, "budget": 5},
    "must be a list": GOOD | {"messages": None},
    'has no "role"': GOOD | {"messages": [{}]},
    "whole number": GOOD | {"budget": True},
    "It needs": GOOD | {"budget": 1},
    "not a style": GOOD | {"style": []},
    "not a policy": GOOD | {"policy": 3},
    "true or false": GOOD | {"cache": "false"},
    "A reply must be": {"session": "a", "reply": None},
}


@pytest.mark.parametrize(("cause", "line"), BAD.items(), ids=list(BAD))
def test_a_bad_line_gets_an_error_and_the_next_is_answered(cli, cause, line):
    raw = line if isinstance(line, bytes) else json.dumps(line).encode()
    error, after = answers(cli, raw + b"\n" + json.dumps(GOOD).encode())
    assert list(error) == ["error"]
    assert cause in error["error"]
    assert after["messages"] == [QUESTION]


KEYS = ["role", "content", "type", "text", "tool_calls", "id", "function", "choices", "message"]
WORDS = st.sampled_from([*KEYS, "usage", "output", "user", "assistant", "tool", "anthropic"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 5000) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=8,
)
FIELDS = st.sampled_from([*GOOD, "style", "policy", "system", "tools", "reserve", "cache"])


@settings(max_examples=100)
@given(st.dictionaries(FIELDS, VALUES, max_size=2), VALUES)
def test_any_json_gets_one_line_and_no_unexpected_failure(changes, reply):
    with closing(Catalog(":memory:")) as catalog:
        server = json_lines.FitServer(catalog)
        for line in GOOD | changes, {"session": "a", "reply": reply}:
            answer = server.answer(json.dumps(line).encode())
            assert answer.count(b"\n") == 1
            assert "memcli failed" not in json.loads(answer).get("error", "")


def test_null_is_an_argument_left_out(cli):
    unset = dict.fromkeys(["style", "policy", "system", "tools", "reserve", "cache"])
    plain, with_nulls = answers(cli, [GOOD, GOOD | unset])
    assert with_nulls == plain
    assert plain["messages"] == [QUESTION]


def test_a_retry_does_not_store_an_erased_question_again(db):
    with closing(Catalog(db)) as catalog, Memory(db, "a") as memory:
        server = json_lines.FitServer(catalog)
        server.answer(json.dumps(GOOD).encode())
        memory.forget(memory.steps()[0].handle)
        assert b"Paket" not in server.answer(json.dumps(GOOD).encode())
        assert memory.search("Paket") == []


def test_sessions_past_the_limit_leave_memory(monkeypatch):
    alive, open_session = weakref.WeakSet(), Catalog.open

    def watched(*arguments, **options):
        alive.add(session := open_session(*arguments, **options))
        return session

    monkeypatch.setattr(json_lines, "OPEN_SESSIONS", 3)
    monkeypatch.setattr(Catalog, "open", watched)
    with closing(Catalog(":memory:")) as catalog:
        server = json_lines.FitServer(catalog)
        for name in "abcadae":
            server.answer(json.dumps(GOOD | {"session": name}).encode())
        gc.collect()
        assert {session.name for session in alive} == set("ade")


def test_redact_masks_what_is_stored_and_not_what_is_sent(cli):
    key = "AKIA" + "D" * 16
    messages = [{"role": "user", "content": f"Rotate {key} today."}]
    (answer,) = answers(cli, [GOOD | {"messages": messages}], "--redact")
    assert answer["messages"] == messages
    stored = cli("export", "-s", "a", "--no-redact").out
    assert "Rotate" in stored
    assert key not in stored


def test_the_session_option_is_refused(cli):
    done = cli("fit", "-s", "a", stdin=jsonl([GOOD]))
    assert (done.status, done.out) == (2, "")


def test_a_file_that_is_no_database_is_refused_at_the_start(cli, db):
    db.write_text("This is no database. " * 100)
    done = cli("fit", stdin=jsonl([GOOD]))
    assert (done.status, done.out) == (1, "")
    assert "database" in done.err


def test_a_locked_database_stops_nothing_and_loses_nothing(db):
    with Memory(db, "a") as memory:
        memory.fit([{"role": "user", "content": "Hello."}])
    with subprocess.Popen([*MEMCLI, "fit"], text=True, **PIPES) as process:
        with closing(sqlite3.connect(db)) as other:
            other.execute("BEGIN IMMEDIATE")
            print(json.dumps(GOOD), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["messages"] == [QUESTION]
        out, err = process.communicate()
    assert out == ""
    assert "The agent goes on" in err
    with Memory(db, "a") as memory:
        assert len(memory.search("Paket")) == 1


def test_each_answer_comes_at_once_and_alone_in_any_locale(tmp_path):
    (tmp_path / "noisy.py").write_text("print('loaded')\ndef keep(steps):\n    return steps\n")
    env = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": str(tmp_path)}
    env.pop("PYTHONUNBUFFERED", None)
    line = json.dumps(GOOD | {"policy": "noisy:keep"}, ensure_ascii=False).encode() + b"\r\n"
    with subprocess.Popen([*MEMCLI, "fit"], env=env, **PIPES) as process:
        for start in b"\xef\xbb\xbf", b"":
            process.stdin.write(start + line)
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["messages"] == [QUESTION]
        assert process.communicate() == (b"", b"loaded\n")
    assert process.returncode == 0


def test_the_page_shows_what_is_answered(cli):
    lines, shown = snippets(ROOT / "docs" / "other-languages.md", "jsonl")
    assert cli("fit", stdin=lines).out == shown


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed.")
def test_the_typescript_example_keeps_its_budget(tmp_path):
    example = ROOT / "docs" / "examples" / "fit.mts"
    feature = subprocess.check_output(["node", "-p", "!!process.features.typescript"], text=True)
    if feature.strip() != "true":  # An older Node needs the annotations taken out.
        source = re.sub(r": (object|number)(\[\])?", "", example.read_text())
        (example := tmp_path / "fit.mjs").write_text(source)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = subprocess.check_output(["node", example], cwd=tmp_path, env=env, text=True)
    sizes = [int(size) for size in re.findall(r"(\d+) tokens", printed)]
    assert len(sizes) == 9
    assert max(sizes) <= 2000
    assert "compacted" in printed
    with Memory(tmp_path / "agent.db", "chat-1") as memory:
        assert memory.action_count == 8
