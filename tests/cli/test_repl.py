import shutil

import pexpect
import pytest

from memcli import ActionStep, DelegationStep, Memory
from memcli.cli.env import Cursor, Shell
from memcli.cli.repl.lines import commands, split_arguments
from memcli.cli.repl.prompt import candidates
from tests.programs import terminal


def enter(repl, line, *expected):
    repl.expect_exact("memcli>")
    repl.send(line + "\r")
    for text in expected:
        repl.expect_exact(text)


def leave(repl):
    repl.expect_exact("memcli>")
    repl.sendeof()
    repl.expect(pexpect.EOF)
    repl.close()
    assert repl.exitstatus == 0


def test_a_newcomer_replays_a_trace_and_inspects_it():
    repl = terminal("replay", "sample:two-agents", "--repl")
    enter(repl, ":MEMORY", "Rolling Memory (5 outgoing requests)")
    enter(repl, ":memorytask 7c1e", "Aurora likely")
    enter(repl, ":memroy", "Did you mean :memory?")
    enter(repl, ":task", "Missing argument")
    enter(repl, ":memory clear", "Cleared 5 tasks")
    enter(repl, ":help", ":memoryTask ID")
    leave(repl)


def test_it_sees_other_processes_and_remembers_its_history(db):
    repl = terminal()
    enter(repl, ":memory --kind agent", "(0 outgoing requests)")
    with Memory(db) as memory:
        memory.add(DelegationStep("From elsewhere", "peer", "zz-42"))
    repl.expect_exact("memcli>")
    repl.send(":task zz\t")
    repl.expect_exact("-42")
    repl.send("\r")
    repl.expect_exact("Submitted")
    leave(repl)

    again = terminal()
    again.expect_exact("memcli>")
    again.send(":memory --k")
    again.expect_exact("ind agent")  # Suggested from the history.
    again.sendintr()
    enter(again, ":quit")
    again.expect(pexpect.EOF)


def test_ctrl_c_cancels_a_command_and_not_the_repl():
    repl = terminal()
    enter(repl, ":replay sample:devops --step", "Enter: next")
    repl.send("\r")
    repl.expect_exact("TR-2")
    repl.expect_exact("Enter: next")
    repl.sendintr()
    enter(repl, ":memory", "(9 outgoing requests)")
    leave(repl)


def test_long_output_is_paged(db, monkeypatch):
    with Memory(db) as memory:
        memory.add(ActionStep("read", observation="line\n" * 100))
    monkeypatch.setenv("PAGER", "sed s/^/paged:/")
    assert "paged:line" in terminal("task", 1).read()
    assert "paged:" not in terminal("task", 1, rows=200).read()


def test_the_pager_says_how_to_leave(db, monkeypatch):
    if not shutil.which("less"):
        pytest.skip("less is not on PATH")
    with Memory(db) as memory:
        memory.add_all(ActionStep("read", observation="same") for _ in range(40))
    monkeypatch.setenv("LESS", "-M")
    monkeypatch.setenv("TERM", "xterm")
    child = terminal("memory", rows=20)
    child.expect_exact("q to quit")
    child.send("q")
    child.read()
    assert child.wait() == 0


def test_the_toolbar_has_session_fill_and_tokens(db):
    from memcli.cli.repl.prompt import _Toolbar

    with Memory(db, "work") as memory:
        memory.add(DelegationStep("one two three"))
    assert _Toolbar(Shell(current="work")).text() == " work | memory 1/50 | 3 tokens"


def test_the_toolbar_follows_the_cursor(db):
    from memcli.cli.repl.prompt import _Toolbar

    toolbar = _Toolbar(Shell(str(db), current="work", cursor=Cursor("work", 1)))
    with Memory(db, "work") as memory:
        memory.add_all([DelegationStep("one two"), DelegationStep("three")])
        assert toolbar.text() == " work | step 1 of 2 | memory 1/50 | 2 tokens"
        memory.add(DelegationStep("four"))
    toolbar.refresh()
    assert "step 1 of 3" in toolbar.text()


def test_a_replay_stays_where_it_stopped_and_the_cursor_moves_on():
    repl = terminal("replay", "sample:devops", "--until", 4, "--repl")
    enter(repl, ":memory", "As of step 4 of", "Rolling Memory (4 outgoing")
    enter(repl, ":next", "Step 5 of")
    enter(repl, ":diff", "From step 4 to step 5", "1 entered")
    enter(repl, ":goto end", "At the end")
    enter(repl, ":memory", "(9 outgoing requests)")
    leave(repl)


def test_help_names_every_command_on_one_screen(cli):
    lines = cli(stdin=":help").out.splitlines()
    assert len(lines) <= 24 - 3  # The line typed, the next prompt and the toolbar.
    assert max(map(len, lines)) <= 80
    assert {f":{name}" for name in commands()} <= set(" ".join(lines).split())
    assert "Move the cursor back" in cli(stdin=":help all").out


def test_commands_come_from_a_pipe_too(cli):
    outcome = cli(
        stdin=":add what's new? --peer news\n:nonsense\n:task 'open\n:memory\n:quit\n:log"
    )
    assert (outcome.status, outcome.err.count("Error")) == (0, 2)
    assert "news  Submitted  what's new?" in outcome.out
    assert "Step" not in outcome.out


@pytest.mark.parametrize(
    ("rest", "arguments"),
    [
        ("what's  new?", ["--", "what's  new?"]),
        ('--peer "a b" run -x --json', ["--peer", "a b", "--json", "--", "run -x"]),
        ('"quoted" --id=7', ["--id=7", "--", "quoted"]),
        ("-- use --json", ["--", "use --json"]),
        ("--id 7 --response ok", ["--id", "7", "--response", "ok"]),
    ],
)
def test_text_is_the_raw_rest_of_the_line(rest, arguments):
    assert split_arguments(commands()["add"], rest) == arguments


def test_completion_knows_commands_ids_sessions_and_paths(cli, tmp_path):
    cli("replay", "sample:two-agents")
    (tmp_path / "traces" / ".hidden").mkdir(parents=True)

    def offered(line):
        return dict(candidates(line, Shell(current="two-agents")))

    assert list(offered(":MEM")) == [":memory", ":memoryTask"]
    assert list(offered(":memory c")) == ["clear"]
    assert offered(":memoryTask 7")["7c1e"].startswith("weather Will the sky")
    assert list(offered(":use t")) == list(offered(":log -s t")) == ["two-agents"]
    assert list(offered(f":replay {tmp_path}/tr")) == [f"{tmp_path}/traces/"]
    assert list(offered(f":replay {tmp_path}/traces/")) == []
    assert list(offered(f":replay {tmp_path}/traces/.")) == [f"{tmp_path}/traces/.hidden/"]
    assert list(offered(":replay sample:two")) == ["sample:two-agents"]
    assert list(offered(":goto en")) == ["end"]
    assert list(offered(":limits --max-s")) == ["--max-size"]
