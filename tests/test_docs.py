"""The manual cannot drift from the program."""

import re
import runpy
import shlex

import pytest

from tests.paths import ROOT
from tests.providers import Provider

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# Their snippets need a model or a peer, so the tests of each run them with one.
RUN_ELSEWHERE = {
    "a2a-receiving.md",
    "langchain.md",
    "openai-agents.md",
    "pydantic-ai.md",
    "smolagents.md",
}


def snippets(page, language="python"):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if snippets(page) and page.name not in RUN_ELSEWHERE],
    ids=lambda page: page.name,
)
def test_python_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "snippet"}
    with Provider() as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        for snippet in snippets(page):
            exec(compile(snippet, page.name, "exec"), names)
    assert not model.refusals


@pytest.mark.parametrize("name", ["fit.md", "integrations.md", "policies.md", "python.md"])
def test_python_snippets_print_what_the_page_shows(name, tmp_path, monkeypatch, capsys):
    page = ROOT / "docs" / name
    test_python_snippets_run(page, tmp_path, monkeypatch)
    shown = re.findall(r"(?ms)^```\n\n```text\n(.*?)^```", page.read_text())
    assert capsys.readouterr().out == "".join(shown) != ""


@pytest.mark.parametrize(
    "name", ["repeats.md", "savings.md", "search.md", "statements.md", "usage.md"]
)
def test_commands_print_what_the_page_shows(name, cli, monkeypatch, tmp_path):
    """A page may show only the start of what a command prints."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / ".claude"))
    monkeypatch.setenv("COLUMNS", "88")
    cli("replay", "sample:checkout")
    page = (ROOT / "docs" / name).read_text()
    examples = re.findall(r"(?m)^```sh\n([^`]*)```\n\n```text\n([^`]*)```", page)
    assert examples
    for commands, shown in examples:
        *_, last = (cli(*shlex.split(line)[1:]) for line in commands.splitlines())
        assert last.out[: len(shown)] == shown


def test_commands_print_what_the_readme_shows(cli, monkeypatch, tmp_path):
    """A line of `…` stands for any lines."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / ".claude"))
    monkeypatch.setenv("COLUMNS", "80")
    samples = ["refunds", "checkout", "checkout", "two-agents"]
    for sample, example in zip(samples, snippets(ROOT / "README.md", "console"), strict=True):
        command, _, shown = example.partition("\n")
        cli("replay", f"sample:{sample}")
        printed = cli(*shlex.split(command.rpartition("memcli ")[2])).out
        for lines in re.split(r"(?m)^…\n", shown):
            assert lines in printed


def section(page, heading):
    return (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]


def json_fields(*headings):
    """Return the names in the first column of the tables under these headings of json.md."""
    cells = re.findall(r"(?m)^\| (.*?) \|", "".join(section("json.md", each) for each in headings))
    return set(re.findall(r"`(\w+)`", "".join(cells)))


@pytest.mark.parametrize(
    ("command", "headings"),
    [
        ("memory", ["`memory` and `history`"]),
        ("history", ["`memory` and `history`"]),
        ("task TR-2", ["`memory` and `history`", "`task`"]),
        ("sessions", ["`sessions`"]),
        ("compare --budget 2k --policy trim --misses", ["`compare`"]),
    ],
)
def test_the_page_of_json_has_exactly_the_fields_that_are_printed(cli, command, headings):
    cli("replay", "sample:checkout")
    printed = cli(*command.split(), "--json").json
    rows = [printed] if command.startswith("task") else printed
    assert {frozenset(row) for row in rows} == {frozenset(json_fields(*headings))}


def test_the_json_of_log_adds_to_the_trace_format_only_what_the_page_says(cli):
    cli("replay", "sample:two-agents")
    printed = {field for line in cli("log", "--json").json for field in line}
    of_the_format = re.findall(r"`(\w+)`", section("trace-format.md", "Types of line"))
    assert printed - set(of_the_format) == json_fields("`log`")


def test_the_sample_of_our_format_reads(cli):
    (lines,) = snippets(ROOT / "docs" / "trace-format.md", "jsonl")
    assert cli("import", "-", "--json", "--strict", stdin=lines).json["sessions"][0]["calls"] == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_name_headings_that_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text()):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / (path or page.name)).read_text())
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_page_of_commands_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "commands.py"))["page"]()
    assert (ROOT / "docs" / "commands.md").read_text() == page, "Run: python docs/commands.py"
