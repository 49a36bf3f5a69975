"""`Memory.check`, on invented calls and on the public traces."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from memcli import ActionStep, CompactionStep, DelegationStep, MemcliError, Memory, TaskStep
from memcli.analysis.repeats import CallIndex, IndexedCall, same_result
from memcli.calls.effects import ParsedCall
from memcli.calls.shell import parse
from memcli.log.events import Mark, numbered
from memcli.log.fold import LogState
from memcli.traces import read_trace
from tests.paths import TRACES, needs_shared

TEXT = "\n".join(f"line {number}" for number in range(1, 31))
READ = "read_file", {"path": "/app/a.py"}


def bash(command, **more):
    return "bash", {"command": command, **more}


def done(call, result="ok", **more):
    return ActionStep(*call, observation=result, **more)


@pytest.fixture
def memory():
    with Memory(":memory:") as memory:
        yield memory


@pytest.mark.parametrize(
    "again",
    [
        READ,
        bash("cat '/app/a.py'", description="Look", timeout=5),
        bash("cd /app && sed -n '3,9p' a.py"),
        ("exec_command", {"cmd": "nl -ba a.py | sed -n 3,9p", "workdir": "/app"}),
        ("exec_command", {"cmd": "cd app && cat a.py", "workdir": "/"}),
        ("exec", {"input": 'text(await tools.exec_command({cmd: "cat /app/a.py"}))'}),
        ("execute_bash", {"command": "cat /app/a.py", "is_input": "false"}),
        ("str_replace_editor", {"command": "str_replace_editor view '/app/a.py' --view_range 2 9"}),
        ("Read", {"file_path": "/app/./a.py", "offset": 5, "limit": 10}),
        ("str_replace_editor", {"command": "view", "path": "/app/a.py", "view_range": [1, 30]}),
    ],
)
def test_a_file_is_handed_back_however_it_is_asked_for_and_after_a_compaction(memory, again):
    assert memory.check(*again) is None
    memory.add_all([done(READ, TEXT), done(bash("grep -rn 'a > b' . | head")), CompactionStep()])
    memory.add(done(("write_file", {"path": "/app/b.py", "content": ""})))
    earlier = memory.check(*again)
    assert (earlier.step.id, earlier.step.result, earlier.fresh) == ("TR-1", TEXT, True)


@pytest.mark.parametrize(
    "between",
    [
        done(("Edit", {"file_path": "a.py", "old_string": "1", "new_string": "2"})),
        done(bash("make")),
        done(("mystery", {})),
        done(("get_or_create_file", {})),
        DelegationStep("Tidy up", peer="helper"),
        TaskStep("I changed it"),
    ],
)
def test_whatever_could_have_changed_a_file_makes_it_stale(memory, between):
    memory.add(done(READ, TEXT))
    assert memory.check(*READ).fresh
    memory.add(between)
    assert not memory.check(*READ).fresh


@pytest.mark.parametrize(
    "command",
    [
        "cat a > b",
        "cat a | tee b",
        "ls; rm a",
        'echo "$(rm a)"',
        "sed -i s/a/b/ a",
        "sed -n 'w b' a",
        "find . -delete",
        "sort -uo a a",
        "uniq a b",
        "git branch new",
        "git diff --output=a",
        "cat 'open",
        "ls | xargs rm",
    ],
)
def test_a_command_that_may_write_is_never_taken_for_a_read(command):
    assert parse(command).access == "write"


def test_other_lines_files_and_meaningful_quotes_are_no_match(memory):
    memory.add_all([done(bash("sed -n 1,9p a.py")), done(bash("ls *.py"))])
    for other in ("sed -n 5,12p a.py", "cat a.py", "sed -n 1,9p sub/a.py", "ls '*.py'"):
        assert memory.check(*bash(other)) is None


def test_lines_that_were_cut_off_are_not_fresh(memory):
    memory.add(done(READ, "line 1\n[truncated]"))
    assert not memory.check(*bash("sed -n 50,60p /app/a.py")).fresh


def test_numbered_lines_before_a_cut_are_fresh(memory):
    memory.add(done(READ, "1\tone\n2\ttwo\n3\tthr<response clipped>"))
    assert memory.check(*bash("sed -n 1,2p /app/a.py")).fresh
    assert not memory.check(*bash("sed -n 1,3p /app/a.py")).fresh


def test_a_shell_that_stays_where_it_went_reads_another_file_next_time(memory):
    lasting, new = bash("cd sub && cat a.py"), ("exec_command", {"cmd": "cd sub && cat b.py"})
    memory.add_all([done(READ), done(lasting), done(new)])
    assert [memory.check(*call).fresh for call in (READ, lasting, new)] == [True, False, True]


def typed(line):
    return line.split()[0], {"command": line}


@pytest.mark.parametrize(
    ("read", "between", "fresh"),
    [
        (
            'str_replace_editor view "/a b.py"',
            "str_replace_editor create /c.py --file_text 'x\ny'",
            True,
        ),
        ("str_replace_editor view /a.py", "str_replace_editor insert /a.py --new_str x", False),
        ("str_replace_editor view /a.py", "str_replace_editor view /b.py && make", False),
        ("open a.py 30", "open b.py", True),
        ("open a.py 30", "edit 1:1\nx\nend_of_edit", False),
        ("goto 30", 'search_dir "total" src', True),
        ("goto 30", "open b.py", False),
        ("search_file total", "open b.py", False),
        ("search_file total a.py", "scroll_down", True),
        ("find_file a.py", "create a.py", False),
        ("scroll_down", "filemap a.py", False),
    ],
)
def test_an_editors_command_lines_are_reads_and_writes(memory, read, between, fresh):
    memory.add_all([done(typed(read)), done(typed(between))])
    assert memory.check(*typed(read)).fresh == fresh


def test_the_content_is_handed_back_and_not_a_pointer_to_it(memory):
    memory.add_all([done(READ, TEXT), done(READ, "File unchanged since last read. Refer to it.")])
    assert memory.check(*READ).step.result == TEXT


def test_an_undone_read_is_handed_back_and_an_undone_write_still_counts():
    ledger, call = CallIndex({}), ActionStep(*READ)
    read, write = numbered([done(READ, TEXT), done(bash("make"))])
    for entry in (read, Mark("undo", (1,))):
        ledger.feed(entry)
    assert (ledger.check(call, None).step.result, ledger.check(call, None).fresh) == (TEXT, True)
    for entry in (write, Mark("undo", (2,))):
        ledger.feed(entry)
    assert not ledger.check(call, None).fresh


def test_a_call_that_will_never_end_does_not_make_every_later_read_stale():
    ledger, spawn = CallIndex({}), DelegationStep("Fork", peer="helper")
    before = [spawn, Mark("inherit", (1,)), ActionStep(*bash("make")), TaskStep("Stop that")]
    for entry in numbered([*before, done(READ)]):
        ledger.feed(entry)
    assert ledger.check(ActionStep(*READ), None).fresh


def test_a_running_process_counts_until_it_is_seen_to_end(memory):
    header = "Wall time: 1 seconds\nProcess {}\nOutput:\n"
    memory.add(done(bash("black a.py"), header.format("running with session ID 7")))
    for session, fresh in ((8, False), (7, True)):
        ended = done(("write_stdin", {"session_id": session}), header.format("exited with code 0"))
        memory.add_all([ended, done(READ)])
        assert memory.check(*READ).fresh == fresh


def test_a_late_or_parallel_write_counts(memory):
    write = memory.add(ActionStep(*bash("make")))
    memory.add(done(READ))
    assert memory.check(*READ).reason == "TR-1 has not finished."
    memory.update(write.id, response="built")
    assert not memory.check(*READ).fresh
    memory.add_all([done(bash("make"), batch="b"), done(READ, batch="b")])
    assert not memory.check(*READ).fresh
    memory.add(done(READ))
    assert memory.check(*READ).fresh


def test_a_remote_result_is_fresh_only_as_declared():
    now = datetime(2030, 1, 1, tzinfo=UTC)
    call = "get_weather", {"city": "Oslo"}
    with Memory(":memory:", clock=lambda: now) as memory:
        memory.add(done(call))
        assert not memory.check(*call).fresh
        memory.declare("get_weather", volatile=True, ttl=timedelta(minutes=5))
        assert memory.check(*call).fresh
        now += timedelta(minutes=6)
        assert not memory.check(*call).fresh
        memory.declare("get_weather", read_only=True)
        assert memory.check(*call).fresh
        with pytest.raises(MemcliError, match="time to live"):
            memory.declare("get_weather", ttl="soon")


def test_it_sees_what_another_writer_added(tmp_path):
    with Memory(tmp_path / "a.db") as one, Memory(tmp_path / "a.db") as other:
        assert one.check(*READ) is None
        other.add(ActionStep(*READ, error="no such file"))
        assert one.check(*READ).reason == "TR-1 failed."


def replay(entries, tally):
    ledger, calls, asked_before = CallIndex({}), LogState(entries).steps, set()
    for entry in entries:
        if isinstance(entry, ActionStep):
            call = calls[entry.step_number]
            earlier = ledger.check(call, None)
            assert earlier or (call.tool_name, call.text) not in asked_before
            asked_before.add((call.tool_name, call.text))
            if earlier and earlier.fresh:
                record = IndexedCall(earlier.step, ParsedCall(earlier.step).certain, 0)
                tally[same_result(call, ParsedCall(call).certain, record)] += 1
        ledger.feed(entry)


@needs_shared
def test_on_real_traces_every_exact_repeat_is_found_and_fresh_means_unchanged():
    tally = Counter()
    for path in sorted(TRACES.glob("*/*")):
        for run in read_trace(path).runs:
            replay(list(numbered(run.entries)), tally)
    assert tally[True] >= max(10, 0.99 * tally.total())
