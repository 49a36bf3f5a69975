"""`memcli browse`, by its keys and its screen."""

import re
import threading
from datetime import datetime

import pexpect
import pytest

from memcli import ActionStep, Memory, MessageStep, TaskStep
from memcli.cli.browser import sessions, state
from tests.cli.browser.driving import browsing, piloted
from tests.invented import claude_transcript
from tests.programs import call_line, jsonl, terminal, write_trace
from tests.session.styles import history


@pytest.fixture
def checkout(cli):
    assert cli("replay", "sample:checkout").status == 0
    return "checkout"


def live(db, *steps):
    with Memory(db, "live") as memory:
        memory.add_all(steps)
    return "live"


@pytest.mark.parametrize("size", [(80, 24), (140, 40)])
@piloted
async def test_four_keys_lead_from_the_list_to_a_loss_its_reread_and_the_original(checkout, size):
    async with browsing(None, size) as user:
        await user.press("enter")
        await user.press("c")
        assert "step-4 instruction Never edit" in user.sees("Pager")
        await user.press("o")
        assert "Repeat of TR-1, forgotten" in user.sees("Pager")
        await user.press("o")
        assert (user.step, "Repeated by TR-9" in user.sees("Pager")) == (2, True)
        await user.press("b", "b")
        assert user.step == 12
        await user.press("v", "right")
        assert "Does the cart round" in user.sees("Pager") and "Steps" not in user.sees()
        await user.press("escape")
        assert user.step == 13


@piloted
async def test_the_list_nests_filters_and_gives_figures(checkout, cli):
    cli("import", "sample:refactor")
    async with browsing(None) as user:
        assert re.search(r"The checkout.* checkout shop .* \$\d\S+ 18k 1 └ .* explore", user.sees())
        assert "refactor" in user.sees()
        await user.press("/", *"2026-06 k/shop")
        assert "2 of 3 sessions" in user.sees() and "refactor" not in user.sees()
        await user.press("down", "enter")
        assert "checkout/explore" in user.sees("#top")


@piloted
async def test_the_memory_follows_the_cursor_unless_it_is_held(checkout, cli):
    reported = cli("context", "--at", 10, "--json").json["reported_tokens"]
    async with browsing(checkout) as user:
        await user.type(":", "10")
        assert "compacted" not in user.sees("StepList") and "┃" in user.row("TR-1 ")
        assert "8 held" in user.sees("RollingPanel") and "TR-9" not in user.sees("RollingPanel")
        assert f"{reported:,} tokens" in user.sees("ContextPanel")
        await user.type(":", "TR-9")
        assert "compacted" in user.row("TR-1 ") and "┃" not in user.row("TR-1 ")
        await user.press("h", "g")
        assert "At step 14 it is compacted: the compaction at step 12" in user.sees("Pager")
        assert "9 held" in user.sees("RollingPanel")


@piloted
async def test_each_landmark_has_a_key_that_goes_round_and_back(checkout):
    async with browsing(checkout) as user:
        reached = []
        for key in "eeeEuUrrRcGg":
            await user.press(key)
            reached.append(user.step)
        assert reached == [5, 8, 5, 8, 13, 4, 10, 14, 10, 12, 16, 1]
        await user.type(":", "TR-99")
        assert user.step == 1 and "TR-99" in user.sees("Toast")


@piloted
async def test_a_sub_agent_is_entered_and_left_and_then_comes_the_list(checkout):
    async with browsing(checkout, step=15) as user:
        await user.press("enter")
        assert "checkout/explore" in user.sees("#top")
        await user.press("c")
        assert "no compaction" in user.sees("Toast")
        await user.press("escape")
        assert user.step == 15
        await user.press("escape")
        assert "2 sessions" in user.sees("#top")


@piloted
async def test_a_policy_shows_what_context_does_and_marks_are_stored(checkout, db):
    def context():
        with Memory(db, checkout) as memory:
            return memory.context(4000)

    async with browsing(checkout, budget=2000, step=16) as user:
        await user.press("m", "plus")
        assert f"{context().tokens:,} of 4k tokens" in user.sees("ContextPanel")
        assert context().why(5)[0] == "compressed" and "compressed" in user.row("TR-3")
        await user.press("h")
        await user.type(":", "TR-3")
        for key, word in [("p", "pinned"), ("x", "expanded")]:
            await user.press(key)
            assert word in user.row("TR-3") and context().why(5)[0] == "whole"
            await user.press(key)
            assert word not in user.row("TR-3")
        await user.type(":", "TR-10")
        await user.press("z")
        assert context().why(15)[0] == "compressed"
        await user.press("g", "z")
        assert "which stay as they are" in user.sees()
        await user.press("m")
        assert "compacted" in user.row("TR-3")


@piloted
async def test_a_budget_that_is_too_small_is_explained(db):
    name = live(db, TaskStep("go"))
    with Memory(db, name) as memory:
        memory.pin(memory.add(ActionStep("read", observation="word " * 900)).id)
    async with browsing(name, budget=300, step=2) as user:
        assert "budget" in user.sees("ContextPanel")


@pytest.mark.parametrize("words", [1, 30])
@piloted
async def test_search_scrolls_to_a_hit_deep_in_a_long_result(db, words):
    long = "\n".join(
        [*(f"{'line ' * words}{n}" for n in range(900)), "the [Needle] is here", "end"]
    )
    name = live(db, TaskStep("go"), ActionStep("cat", observation=long), MessageStep("[needle]"))
    async with browsing(name) as user:
        await user.type("/", "[needle]")
        await user.until(lambda: "the [Needle] is here" in user.sees("Pager"))
        await user.press("n")
        assert user.step == 3
        await user.type("/", "q/z:p")  # Each of these is also a key.
        assert "No step has 'q/z:p'" in user.sees("Toast")


@piloted
async def test_an_edit_is_a_diff_and_code_is_in_colour(db):
    edit = {"file_path": "a.py", "old_string": "same\nx = 1", "new_string": "same\nx = 2"}
    read = ActionStep("Read", {"file_path": "a.py"}, observation="1\tdef f():\n2\t    pass")
    async with browsing(live(db, ActionStep("Edit", edit, observation="ok"), read)) as user:
        assert "same - x = 1 + x = 2" in user.sees("Pager")
        await user.press("j")
        y, row = next((y, row) for y, row in enumerate(user.rows()) if "def f" in row)
        keyword, name = (user.app.screen.get_style_at(row.index("def f") + x, y) for x in (0, 4))
        assert keyword.color != name.color


@piloted
async def test_stored_text_stays_text_everywhere(cli, tmp_path):
    text = "[/a][@click=app.quit]:smile:\x1b]0;t\x07\u202e"
    lines = [
        {"type": "session", "version": 2, "title": text, "project": text, "branch": text},
        {"type": "call", "tool": text, "args": {text: text}, "output": text, "thought": text},
        {"type": "compaction", "summary": text},
    ]
    assert cli("import", write_trace(tmp_path / "[b]x.jsonl", lines), "--strict").status == 0
    async with browsing(None, (200, 40)) as user:
        for key in ("down", "enter", "m", "j"):
            await user.press(key)
            assert "[/a][@click=app.quit]:smile:" in user.sees() and "[b]x" in user.sees()
            assert not re.search("[\x1b\x07\u202e]", user.sees())


@piloted
async def test_the_mouse_picks_steps_links_the_strip_and_keys(checkout):
    async with browsing(checkout) as user:
        await user.click("▲")
        assert user.step == 12
        await user.click("step-4")
        assert user.step == 4
        await user.click("TR-10", times=2)
        assert "checkout/explore" in user.sees("#top")
        await user.click("help")
        assert "Keys and signs" in user.sees()


@piloted
async def test_without_colour_signs_tell_the_parts_apart(checkout, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with browsing(checkout, (80, 24), step=10) as user:
        assert len(set(user.rows("ContextPanel")[1].strip("│ "))) >= 3
        y = next(y for y, row in enumerate(user.rows()) if "┃10" in row)
        assert user.app.screen.get_style_at(8, y).reverse


@piloted
async def test_it_follows_a_session_that_another_connection_writes(db):
    async with browsing("live", follow=True) as user:
        assert "No steps yet" in user.sees()
        live(db, TaskStep("go"), ActionStep("first"))
        await user.until(lambda: user.step == 2)
        await user.press("k")
        live(db, ActionStep("second"))
        await user.until(lambda: "second" in user.sees("StepList"))
        assert user.step == 1


@piloted
async def test_it_follows_a_file_that_grows_goes_and_is_rewritten(cli, tmp_path):
    file = write_trace(tmp_path / "run.jsonl", [call_line(1)])
    cli("import", file)
    async with browsing("run") as user:
        await user.press("f")
        file.write_text(jsonl(map(call_line, (1, 2, 3))) + '{"type": "ca')
        await user.until(lambda: user.step == 3)
        file.unlink()
        await user.until(lambda: "Waiting for more" in user.sees())
        write_trace(file, [call_line(7, "afresh")])
        await user.until(lambda: "afresh" in user.sees("Pager"))
    assert sorted(each["calls"] for each in cli("sessions", "--json").json) == [1, 3]


@piloted
async def test_only_the_keys_that_need_the_analysis_wait_for_it(checkout, monkeypatch):
    analysed, may_end = state.analysed, threading.Event()
    monkeypatch.setattr(state, "analysed", lambda *given: may_end.wait(30) and analysed(*given))
    async with browsing(None) as user:
        await user.pilot.press("enter", "c", "o")
        await user.until(lambda: user.step == 12)
        assert "Measuring" in user.sees("Chart")
        may_end.set()
        await user.settle()
        assert user.step == 14


def test_without_a_terminal_it_says_what_to_use(checkout, cli):
    refused = cli("browse", "check")
    assert (refused.status, refused.out) == (1, "")
    assert "needs a terminal" in refused.err and "`memcli show`" in refused.err


def test_the_repl_opens_it_at_the_cursor_and_goes_on_after_it(checkout):
    repl = terminal("repl")
    repl.expect("memcli.{0,20}>")
    repl.send(":goto 12\r")
    repl.expect("(?i)compaction")
    repl.send(":browse\r")
    repl.expect("Lost, and not in the summary")
    repl.send("q")
    repl.expect_exact("\x1b[?1049l")
    repl.expect("memcli.{0,20}>")
    repl.send(":quit\r")
    repl.expect(pexpect.EOF)
    assert repl.wait() == 0


@piloted
async def test_a_title_is_masked_in_the_list_and_above_its_session(db):
    live(db, TaskStep("Use DB_PASS=swordfish"))
    async with browsing(None) as user:
        assert "Use DB_PASS=[REDACTED]" in user.sees()
        await user.press("enter")
        assert "Use DB_PASS=[REDACTED]" in user.sees("#top")


@piloted
async def test_a_session_that_fit_ran_opens_with_what_was_sent(db):
    with Memory(db, "live") as memory:
        for calls in range(1, 9):
            memory.fit(history("openai", calls), 3000)
            if memory.last_fit.compacted:
                break
    async with browsing("live", (140, 60)) as user:
        await user.press("c")
        assert user.step == calls + 1
        assert f"log_{calls - 1}" in user.sees("Pager")
        assert "The next request was compacted" in user.sees("Pager")


@piloted
async def test_the_list_searches_what_was_said_and_opens_at_the_hit(checkout, cli):
    cli("import", "sample:refactor")
    async with browsing(None, (80, 24)) as user:
        await user.press("/", *"another team owns")
        assert re.search(
            "checkout 2026-06-09 .* Another team owns it.* refactor .* ~ ", user.sees()
        )
        await user.press("enter")
        assert (user.step, "checkout" in user.sees("#top")) == (4, True)


@piloted
async def test_the_list_takes_keys_while_the_index_is_built(checkout, monkeypatch):
    search, may_end = sessions.search, threading.Event()
    monkeypatch.setattr(sessions, "search", lambda *a, **k: may_end.wait(30) and search(*a, **k))
    async with browsing(None) as user:
        await user.pilot.press("/", *"zebra")
        await user.pilot.pause(0.4)
        await user.pilot.press("ctrl+u", *"team owns")
        await user.until(lambda: "team owns" in user.sees() and "Searching" in user.sees("#top"))
        may_end.set()
        await user.until(lambda: "Another team owns it" in user.sees())


@piloted
async def test_the_list_gives_a_short_id_local_time_and_the_command_that_resumes(
    cli, tmp_path, los_angeles
):
    id = "4f2a9c1e-0000-4000-8000-000000000000"
    claude_transcript(tmp_path, id, "Plan the trip")
    [session] = cli("import") and cli("sessions", "--json").json
    time = f"{datetime.fromisoformat(session['time']).astimezone():%Y-%m-%d %H:%M}"
    async with browsing(None, (80, 24)) as user:
        assert f"Plan the trip 4f2a9c1e {time[:10]}" in user.sees("DataTable")
        assert time in user.sees("#about") and f"claude --resume {id}" in user.sees("#about")
        await user.press("y")
        assert user.app.clipboard == session["resume"]


@piloted
async def test_new_sessions_and_turns_appear_with_no_import(cli, tmp_path):
    claude_transcript(tmp_path, "trip", "Plan the trip")
    cli("import")
    async with browsing(None) as user:
        claude_transcript(tmp_path, "tax", "File the return")
        await user.until(lambda: "File the return" in user.sees())
        await user.press("enter")
        assert "Plan the trip" in user.sees("#top")
        claude_transcript(tmp_path, "trip", "Plan the trip", "Take the ferry")
        await user.until(lambda: "Take the ferry" in user.sees("StepList"))
        assert user.step == 1


@piloted
async def test_without_refreshing_only_the_database_is_read(cli, db, tmp_path):
    claude_transcript(tmp_path, "trip", "Plan the trip")
    cli("import")
    claude_transcript(tmp_path, "trip", "Plan the trip", "Take the ferry")
    async with browsing("trip", follow=True, refreshes=False) as user:
        await user.press("escape")
        live(db, TaskStep("Written by a program"))
        await user.until(lambda: "Written by a program" in user.sees())
    assert "ferry" not in cli("--no-refresh", "show", "-s", "trip").out
