"""Which files a call shows and changes."""

import pytest

from memcli import ActionStep
from memcli.calls.effects import FileEffects, ParsedCall


def files(tool, **args):
    did = ParsedCall(ActionStep(tool, args)).likely
    found = {"read": did.read, "changed": did.maybe_changed, "overwritten": did.overwritten}
    return {what: " ".join(paths) for what, paths in found.items() if paths}


@pytest.mark.parametrize(
    "command",
    [
        "grep -w foo a.py",
        "grep -- --fix a.py",
        "grep 'x > b.py' a.py",
        "grep -n patch a.py",
        "wc -w a.py",
        "git diff -w a.py",
        "curl -w '%{http_code}' example.org",
        "echo 'cat a.py; rm b.py'",
        "python - <<E\nrm a.py\nE",
    ],
)
def test_a_flag_or_quoted_text_is_not_taken_for_a_change(command):
    assert files("bash", command=command) == {}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cd src && cat a.py 'b.py' 2>/dev/null", {"read": "a.py b.py"}),
        ("sed -i 's/x.y/z/' a.py && cat b.py", {"changed": "a.py", "read": "b.py"}),
        ("/usr/bin/sed -i 1d a.py", {"changed": "a.py"}),
        ("sh -c \"sed -i 's/x/y/' a.py\"", {"changed": "a.py"}),
        ("bash -lc 'cd app && sed -i 1d a.py; cat b.py'", {"changed": "a.py", "read": "b.py"}),
        ('docker exec app /bin/sh -e -c "sed -i \\"s/x;y/z/\\" a.py"', {"changed": "a.py"}),
        ("sh -c \"bash -c 'echo x > a.py'\" >> b.py", {"overwritten": "a.py", "changed": "b.py"}),
        ("grep -c 'sed -i 1d a.py' b.py", {}),
        ("gofmt -s -w a.go", {"changed": "a.go"}),
        ("uv run ruff check --fix a.py", {"changed": "a.py"}),
        ("git -C app checkout a.py", {"changed": "a.py"}),
        ("cp a.py b.py", {"changed": "b.py"}),
        ("for f in a.py b.py; do sed -i 1d $f; done", {"changed": "a.py b.py"}),
        ("echo x | tee -a a.py >> b.py", {"changed": "b.py a.py"}),
        ("sudo rm -f a.py Makefile", {"overwritten": "a.py Makefile"}),
        ("cat > a.py <<'E'\ncat b.py\nE\nhead c.py", {"overwritten": "a.py", "read": "c.py"}),
        ("python - <<E\nopen('a.py', 'w').write('')\nE", {"changed": "a.py"}),
    ],
)
def test_each_program_in_a_command_has_its_own_files(command, expected):
    assert files("bash", command=command) == expected


def test_a_read_knows_how_much_it_showed():
    def of(command):
        return ParsedCall(ActionStep("bash", {"command": command})).likely

    assert of("cat a.py") == FileEffects(["a.py"], partial=False)
    assert of("nl -ba a.py | sed -n '5,9p'") == FileEffects(["a.py"], first_line=5)


@pytest.mark.parametrize(
    ("tool", "does"),
    [
        ("truncate_file", "changed"),
        ("update_spreadsheet", "changed"),
        ("read_and_modify", "changed"),
        ("deleteFile", "overwritten"),
        ("mcp__files__read_file", "read"),
        ("readFile", "read"),
        ("readfile", "read"),
        ("locate", None),
        ("request_review", None),
        ("check_credit", None),
    ],
)
def test_a_tools_name_is_judged_by_whole_words(tool, does):
    assert files(tool, path="a.csv") == ({does: "a.csv"} if does else {})


@pytest.mark.parametrize(
    "tool", ["truncate_file", "update_spreadsheet", "list_truncate", "creditor"]
)
def test_a_tool_that_is_not_known_to_read_may_change_anything(tool):
    meaning = ParsedCall(ActionStep(tool, {"path": "a.csv", "text": "x"})).certain
    assert (meaning.access, meaning.writes_only) == ("write", ())


def test_text_replaces_a_file_unless_it_is_added_or_looked_for():
    assert files("write_file", path="a.py", text="x") == {"overwritten": "a.py"}
    assert files("editor", command="insert", path="a.py", text="x") == {"changed": "a.py"}
    assert files("search_files", path="a.py", text="x") == {}
