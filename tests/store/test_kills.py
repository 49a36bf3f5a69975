"""Writers, importers and erasers, killed at seeded moments: nothing is lost or half done unmarked.

`MEMCLI_KILLS=1000 pytest tests/store/test_kills.py -s` is the long run. Half of the kills come
between two transactions, where the seed alone decides. The others come by the clock, with an agent
writing beside the victim, and so also fall inside commits.
"""

import itertools
import json
import multiprocessing
import os
import random
import shutil
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing

import pytest

from memcli import ActionStep, Memory
from memcli.cli.app import run
from memcli.session.catalog import Catalog
from memcli.session.imports import stored_run
from memcli.store import imports
from memcli.traces.native import run_lines
from tests.invented import ClaudeCode, invented
from tests.paths import CASES, ROOT
from tests.programs import call_line, write_trace

KILLS = int(os.environ.get("MEMCLI_KILLS", 80))
SECRET = "zqxjkvbwsecret"
forking = multiprocessing.get_context("fork")


def several_runs(path, lengths):
    lines = []
    for number, length in enumerate(lengths):
        lines += [{"type": "session", "version": 2}, {"type": "task", "content": f"Job {number}"}]
        lines += (call_line(n) for n in range(length))
    return write_trace(path, lines)


def secret_trace(cli, path, length=12):
    lines = (call_line(n, f"{SECRET} {n} " * 3000 * (n % 4 > 0)) for n in range(length))
    cli("import", write_trace(path, lines))
    cli("search", SECRET, "--all")
    return [f"TR-{n + 1}" for n in range(length) if n % 4]


def writer(cli, db, folder):
    return None


def new_file(cli, db, folder):
    return "import", several_runs(folder / "runs.jsonl", [4, 0, 3])


def grown_file(cli, db, folder):
    cli("import", several_runs(folder / "runs.jsonl", [2, 2, 2]))
    return "import", several_runs(folder / "runs.jsonl", [3, 2, 5, 1])


def grown_transcript(cli, db, folder):
    lines, path = invented(ClaudeCode, 3, 10).splitlines(keepends=True), folder / "claude.jsonl"
    for end in (len(lines) // 3, len(lines) // 2):
        path.write_bytes(b"".join(lines[:end]))
        cli("import", path)
    path.write_bytes(b"".join(lines))
    return "import", path


def older_import(cli, db, folder):
    shutil.copy(ROOT / "tests" / "released" / "imports" / "schema-3.sqlite", db)
    return "import", next(CASES.rglob("claude-rejected.jsonl")), "-s", "claude-rejected"


def copy_of_erased(cli, db, folder):
    cli("forget", *secret_trace(cli, folder / "run.jsonl", 8), "-s", "run", "--yes")
    copy = folder / "copy.jsonl"
    copy.write_text((folder / "run.jsonl").read_text() + json.dumps(call_line(99)))
    return "import", copy


def erased_steps(cli, db, folder):
    return "forget", *secret_trace(cli, folder / "run.jsonl"), "-s", "run", "--yes"


def erased_session(cli, db, folder):
    secret_trace(cli, folder / "run.jsonl")
    return "forget", "-s", "run", "--yes"


JOBS = [
    *(writer, new_file, grown_file, grown_transcript, older_import, copy_of_erased),
    *(erased_steps, erased_session),
]


def write(db, pipe, count):
    """As an agent does: each call, and then its result. It says what was stored."""
    with Memory(db, "agent") as memory:
        for number in itertools.islice(itertools.count(), count):
            id = memory.add(ActionStep("run", {"n": number})).id
            pipe.send((id, number, None))
            memory.update(id, response=f"{number} " * 1000)
            pipe.send((id, number, f"{number} " * 1000))


def work(db, command, pipe, moments, fatal):
    """Count the moments between transactions, and die at the fatal one."""
    connect = sqlite3.connect

    def count(statement):
        if statement.startswith(("BEGIN IMMEDIATE", "PRAGMA wal_checkpoint", "VACUUM")):
            moments.value += 1
            if moments.value == fatal:
                os.kill(os.getpid(), signal.SIGKILL)

    def watched(*arguments, **options):
        (connection := connect(*arguments, **options)).set_trace_callback(count)
        return connection

    sqlite3.connect = watched
    imports._BATCH_SECONDS = imports._REST_SECONDS = 0  # A commit for every step.
    if command:
        os._exit(run([*map(str, command)]))
    write(db, pipe, 8)


def attempt(db, command, *, fatal=None, seconds=None):
    """Returns whether it was killed, its moments, and what the agents were told is stored."""
    (ours, theirs), moments = forking.Pipe(duplex=False), forking.RawValue("i")
    processes = [forking.Process(target=work, args=(db, command, theirs, moments, fatal))]
    if command and seconds is not None:
        processes.append(forking.Process(target=write, args=(db, theirs, 4)))
    for process in processes:
        process.start()
    theirs.close()
    processes[0].join(60 if seconds is None else seconds)
    for process in processes:
        process.kill()
        process.join()
    assert {process.exitcode for process in processes} <= {0, -signal.SIGKILL}
    acknowledged = []
    with pytest.raises(EOFError), ours:
        while True:
            acknowledged.append(ours.recv())
    return processes[0].exitcode != 0, moments.value, acknowledged


def contents(db):
    """Every session but the agent's, as it would be exported; and those that are partial."""
    with closing(Catalog(db)) as catalog:
        every = [each for each in catalog.every() if each.name != "agent"]
        lines = {each.name: list(run_lines(stored_run(catalog.open(each.name)))) for each in every}
    return lines, {each.name for each in every if each.partial}


def files_of(db):
    return list(db.parent.glob(f"{db.name}*"))


def holds_secret(db):
    return any(SECRET.encode() in path.read_bytes() for path in files_of(db))


def check_agent(db, acknowledged):
    with Memory(db, "agent") as memory:
        for id, number, result in acknowledged:
            step = memory.get(id)
            assert step.tool_args == {"n": number}
            assert result in (None, step.observation)
        assert memory.rolling.tasks() == memory.steps()


def failing(cli):
    checks = json.loads(cli("doctor", "--json").out)
    return {each["check"] for each in checks if each["status"] == "fail"}


def check_import(cli, db, command, before, after):
    is_clean, (now, partial), faults = not holds_secret(db), contents(db), failing(cli)
    assert is_clean
    assert faults == ({"imports"} if partial else set())
    # If anything of the file is stored, every session that lacks something says so.
    assert now in (before, after) or partial >= {n for n in now if now[n] != after[n]} != set()
    assert cli(*command).status == 0
    return bool(partial)


def check_erase(cli, db, command, before, after):
    is_clean, (now, _), faults = not holds_secret(db), contents(db), failing(cli)
    assert faults <= {"erasing"}
    assert faults or now == before or (now == after and is_clean)
    if faults or now == before:
        assert cli(*command).status == 0
    assert not holds_secret(db)
    return bool(faults)


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.__name__)
def test_a_kill_loses_nothing_and_leaves_nothing_half_done_unmarked(cli, db, tmp_path, job, capsys):
    command = job(cli, db, tmp_path)
    cli("add", "An earlier task", "-s", "live")
    (before, _), start = contents(db), db.read_bytes()

    def reset():
        for path in files_of(db):
            path.unlink()
        db.write_bytes(start)

    began = time.monotonic()
    _, moments, _ = attempt(db, command)
    duration, (after, _) = time.monotonic() - began, contents(db)
    assert (before != after) == bool(command)
    draw, tally = random.Random(job.__name__), Counter()
    between = itertools.cycle(draw.sample(range(1, moments + 1), moments))
    while tally["kills"] < KILLS / len(JOBS):
        reset()
        when = {"seconds": draw.uniform(0, duration)} if tally["kills"] % 2 else {}
        killed, _, acknowledged = attempt(db, command, **when or {"fatal": next(between)})
        if command:
            check = check_import if command[0] == "import" else check_erase
            tally["marked"] += check(cli, db, command, before, after)
        check_agent(db, acknowledged)
        assert (contents(db), failing(cli)) == ((after, set()), set())
        tally.update(kills=killed, acknowledged=len(acknowledged))
    assert tally["marked" if command else "acknowledged"]
    if "MEMCLI_KILLS" in os.environ:
        with capsys.disabled():
            print(f" {job.__name__}: {dict(tally)}")


@pytest.fixture
def interrupted(cli, db, tmp_path):
    """A session whose import was killed after a few steps."""
    path = write_trace(tmp_path / "my run.jsonl", (call_line(n) for n in range(20)))
    assert attempt(db, ("import", path, "-s", "half"), fatal=8)[0]
    cli("use", "half")
    return path


@pytest.mark.parametrize(
    "command",
    [
        *("sessions", "use half", "memory", "history", "log", "show", "task TR-1", "context"),
        *("usage", "usage --all", "compactions", "repeats", "repeats --all", "brief", "replay"),
        *("search ok", "search ok --all", "export --format openai", "doctor"),
    ],
)
def test_a_command_says_that_its_session_is_partial_until_an_import(cli, interrupted, command):
    said = cli(*command.split())
    assert (said.out + said.err).count(" partial:") + said.out.count("(partial)") >= 1
    assert said.err.count(" partial:") <= 1
    cli("import", interrupted)
    said = cli(*command.split())
    assert " partial:" not in said.out + said.err
    assert "(partial)" not in said.out


def test_what_is_written_out_carries_the_mark(cli, interrupted):
    assert "Partial: the import has not finished" in cli("report", "-o", "-").out
    assert "partial" in cli("export", "--format", "markdown").out.splitlines()[0]
    assert "partial session" in " ".join(cli("import", "-", stdin=cli("export").out).err.split())
