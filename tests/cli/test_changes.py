"""`sessions --file`: who changed this, and why?"""

import shutil
import subprocess

import pytest

from tests.invented import ClaudeLines, result, use
from tests.programs import write_trace

KEY = "sk-ant-api03-" + "Zq7x" * 20


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)


@pytest.fixture
def shop(tmp_path, monkeypatch):
    for name in ("shop", "mill"):
        (tmp_path / name / "docs").mkdir(parents=True)
        for file in ("README.md", "docs/README.md"):
            (tmp_path / name / file).write_text("Old\n")
        git(tmp_path / name, "init")
        git(tmp_path / name, "add", ".")
        git(tmp_path / name, "commit", "-m", "Start")
    monkeypatch.chdir(tmp_path / "shop")
    return tmp_path / "shop"


@pytest.fixture
def session(cli, tmp_path):
    def write(name, folder, *events):
        """Each event is a request, or a call with its result."""
        lines, written = ClaudeLines(name, cwd=str(folder)), []
        for n, event in enumerate(events):
            if isinstance(event, str):
                written.append(lines.user(event))
                continue
            tool, arguments, *failed = event
            answer = [result(f"t{n}", "Done")[0] | {"is_error": bool(failed)}]
            written += [lines.assistant(use(f"t{n}", tool, **arguments)), lines.user(answer)]
        assert cli("import", write_trace(tmp_path / f"{name}.jsonl", written)).status == 0

    return write


def edit(path):
    return "Edit", {"file_path": str(path), "old_string": "Old", "new_string": "New"}


def changed(cli, path):
    found = cli("sessions", "--file", path, "--json").json
    return {each["name"]: [(c["id"], c["request"]) for c in each["changes"]] for each in found}


def test_each_change_has_the_request_that_it_followed(cli, shop, session):
    file, first, second = shop / "README.md", "Say how to install it", "Now shorten the first part"
    read, overwrite = (
        ("Read", {"file_path": str(file)}),
        ("Bash", {"command": "echo x > README.md"}),
    )
    session("one", shop, first, read, edit(file), second, (*edit(file), "failed"), overwrite)
    session("reader", shop, "What does it say?", read)
    assert changed(cli, "README.md") == {"one": [("TR-2", first), ("TR-4", second)]}
    assert (
        "No session edited or wrote docs/README.md"
        in cli("sessions", "--file", "docs/README.md").out
    )


@pytest.mark.parametrize("place", ["../shop-fix", ".claude/worktrees/fix"])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_file_is_the_same_in_each_worktree_and_no_other_is(cli, shop, session, place, is_deleted):
    git(shop, "worktree", "add", place)
    worktree = (shop / place).resolve()
    session(
        "fix", worktree, "Fix it", edit(worktree / "README.md"), edit(worktree / "docs/README.md")
    )
    session("docs", shop / "docs", "Fix it", edit("README.md"))
    session("mill", shop.parent / "mill", "Fix it", edit(shop.parent / "mill/README.md"))
    if is_deleted:
        shutil.rmtree(worktree)
    assert changed(cli, "README.md") == {"fix": [("TR-1", "Fix it")]}
    assert changed(cli, shop / "docs/README.md").keys() == {"fix", "docs"}


@pytest.mark.parametrize("typed", ["cart.py", "src/cart.py", r"C:\shop\src\cart.py"])
def test_a_file_that_is_not_here_is_known_by_its_end(cli, shop, session, typed):
    session(
        "one", r"C:\shop", "Fix it", edit(r"C:\shop\src\cart.py"), edit(r"C:\shop\src\gocart.py")
    )
    assert changed(cli, typed) == {"one": [("TR-1", "Fix it")]}


def test_a_short_answer_comes_with_what_it_answered_and_secrets_are_masked(cli, shop, session):
    session("one", shop, "Hello", f"Could we use the key {KEY}?", "Yes", edit(shop / "README.md"))
    _, asked, answered, _ = cli("sessions", "--file", "README.md").out.splitlines()
    assert (asked.startswith("  Could we use the key"), answered) == (True, "  Yes")
    assert "Zq7x" not in asked


def test_an_erased_change_is_gone(cli, shop, session):
    session("one", shop, "Say how to install it", edit(shop / "README.md"))
    assert changed(cli, "README.md")
    cli("forget", "TR-1", "-s", "one", "--yes")
    assert changed(cli, "README.md") == {}
