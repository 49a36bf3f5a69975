"""What is too large is refused with its place and cause, and what is stored can be used."""

import gzip
import json
import resource
import sys

import pytest

from memcli import ActionStep, MemcliError, Memory, ScratchpadStep
from memcli.log import sizes
from memcli.log.sizes import MB, STEP_SIZE
from memcli.text import shorten, tokens
from tests.programs import call_line, jsonl, memcli_process, write_trace

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap.")


def capped(megabytes, *arguments):
    cap = (megabytes * MB,) * 2
    done = memcli_process(
        *arguments, text=True, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, cap)
    )
    return done.returncode, " ".join(done.stderr.split())


@on_linux
def test_millions_of_notes_are_refused_before_memory_runs_out(tmp_path, db):
    path = tmp_path / "notes.gz"
    path.write_bytes(gzip.compress(b'{"type":"note","content":"a"}\n' * 2_200_000))
    status, said = capped(500, "replay", path)
    assert (status, db.exists()) == (1, False)
    assert "the file has more steps than the limit" in said


@on_linux
def test_a_file_that_memory_was_too_small_for_is_named_and_tried_again(tmp_path, cli):
    cli("note", "so that there is a database")
    path = tmp_path / "wide.jsonl"
    path.write_text(f'{{"type": "note", "content": "a", "unused": [{"[]," * 4_000_000}0]}}')
    assert "wide.jsonl: memory ran out" in capped(200, "import", path)[1]
    assert "memory ran out" not in cli("import", path).err
    assert cli("log", "-s", "wide").status == 0


@on_linux
def test_a_command_that_runs_out_of_memory_says_so(db):
    with Memory(db) as memory:
        memory.add(ActionStep("wide", {"rows": [[]] * 2_000_000}))
    status, said = capped(150, "log")
    assert status == 1
    assert said.endswith("ran out of memory. Give it more, or use a smaller session.")


def test_a_file_with_too_large_a_step_is_refused_whole(tmp_path, cli, db):
    lines = [call_line(1), call_line(2, "x" * STEP_SIZE), call_line(3)]
    done = cli("replay", write_trace(tmp_path / "run.jsonl", lines))
    said = "run.jsonl:2: step 2 of the session holds 33 MB, more than the limit of 32 MB"
    assert (done.status, db.exists()) == (1, False)
    assert said in " ".join(done.err.split())


@pytest.mark.parametrize(
    "record",
    [
        lambda memory, text: memory.add(ScratchpadStep(text)),
        lambda memory, text: memory.add(ActionStep("write", {"parts": ({"text": text},)})),
        lambda memory, text: memory.add(ScratchpadStep("image", extra={"data": text})),
    ],
)
def test_a_memory_takes_a_step_up_to_the_limit_and_no_larger(db, monkeypatch, cli, record):
    monkeypatch.setattr(sizes, "STEP_SIZE", 2 * MB)
    with Memory(db) as memory:
        memory.add(ActionStep("read"))
        before = cli("export").out
        with pytest.raises(MemcliError, match="holds 3 MB, more than the limit of 2 MB"):
            record(memory, "\x1b" * (2 * MB + 1))
        assert cli("export").out == before
        record(memory, text := "\x1b" * (2 * MB - 200))
    assert json.dumps(text) in cli("export").out


def test_add_names_the_line_that_is_too_large_and_records_the_rest(monkeypatch, cli):
    monkeypatch.setattr(sizes, "STEP_SIZE", MB)
    large = {"type": "note", "content": "x" * (MB + 1)}
    done = cli("add", stdin=jsonl([call_line(1), large, call_line(3)]))
    assert "standard input:2: skipped: This step holds 2 MB" in done.err
    lines = map(json.loads, cli("export").out.splitlines())
    assert [line["args"] for line in lines if line["type"] == "call"] == [{"n": 1}, {"n": 3}]


def test_a_larger_step_that_was_stored_before_stays_whole_and_its_ends_are_searched(
    db, monkeypatch, cli
):
    log = "first\n" + "filler\n" * 100_000 + "middle\n" + "filler\n" * 100_000 + "last"
    with Memory(db) as memory:
        memory.add(ActionStep("read", observation=log))
    for module in (sizes, shorten, tokens):
        monkeypatch.setattr(module, "STEP_SIZE", MB)
    monkeypatch.setattr(shorten, "_KEPT_AT_EACH_END", 1000)
    with Memory(db) as memory:
        assert [len(memory.search(word)) for word in ("first", "middle", "last")] == [1, 0, 1]
    for command in (["compress", "TR-1"], ["context", "--budget", "500"], ["report", "-o", "-"]):
        assert cli(*command).status == 0
    assert json.dumps(log) in cli("export").out
