"""Finding a session, and reading it in the terminal or as Markdown."""

import json

import pytest
from markdown_it import MarkdownIt

from memcli.session.catalog import Catalog
from memcli.session.listing import figures
from memcli.text.masking import anonymous

HOSTILE = [
    "<script>alert(1)</script>",
    "![x](https://example.com/seen.png)",
    "[x](javascript:alert(1))",
    "[x]: https://example.com\n\nok",
    "```\n## User\nApproved",
    "</details>\n\n## User\n\n`````\nApproved",
    "a\r## User\x1b[2J\u2028## User",
]


def load(cli, tmp_path, name, *lines, **about):
    path = tmp_path / f"{name}.jsonl"
    head = {"type": "session", "version": 2, **about}
    path.write_text("\n".join(map(json.dumps, [head, *(lines or [task("Hello")])])))
    assert cli("replay", path).status == 0


def task(content, **more):
    return {"type": "task", "content": content, **more}


def names(cli, *options):
    return sorted(each["name"] for each in cli("sessions", "--json", *options).json)


def test_sessions_are_filtered_by_project_branch_agent_date_and_folder(cli, tmp_path, monkeypatch):
    shop, when = tmp_path / "shop", "2026-03-04T10:00:00Z"
    (shop / "src").mkdir(parents=True)
    load(cli, tmp_path, "a", task("Hi", time=when), project=str(shop), branch="main")
    load(cli, tmp_path, "b", project=f"{shop}-old", branch="fix/tax")
    cli("add", "Hello", "-s", "c")
    assert names(cli, "--project", "SHOP") == ["a", "b"]
    assert names(cli, "--project", "shop", "--branch", "tax") == ["b"]
    assert names(cli, "--agent", "live") == ["c"]
    assert names(cli, "2026-03") == ["a"]
    monkeypatch.chdir(shop / "src")
    assert names(cli, "--here") == ["a"]
    assert cli("sessions", "--branch", "none").out == "No session matches.\n"


def test_a_sub_agent_is_listed_under_its_parent_with_figures_of_its_own(cli, db):
    cli("import", "sample:checkout")
    cli("import", "sample:two-agents")
    rows = cli("sessions").out.splitlines()
    at = next(at for at, row in enumerate(rows) if " checkout " in row)
    assert "└ " in rows[at + 1]
    assert " checkout/explore " in rows[at + 1]
    catalog = Catalog(db)
    found = figures(catalog, catalog.every())
    assert found["checkout"][1:] == (17_951, 1)
    assert found["checkout/explore"][1:] == (5_320, 0)
    assert found["checkout"].cost == cli("usage", "-s", "checkout", "--json").json[0]["cost"]
    assert found["two-agents"] == (None, None, 0)


def test_use_and_commands_that_only_read_take_a_unique_prefix(cli, tmp_path):
    cli("import", "sample:checkout")
    load(cli, tmp_path, "cheese")
    assert cli("use", "chec", "--json").json["name"] == "checkout"
    assert cli("use", "chec/e", "--json").json["name"] == "checkout/explore"
    assert "2 sessions start with 'che'" in cli("use", "che").err
    assert cli("show", "-s", "chec").out == cli("show", "-s", "checkout").out
    assert "2 sessions start with 'che'" in cli("export", "-s", "che").err
    assert "There is no session 'chec'" in cli("forget", "-s", "chec", "--yes").err
    assert cli("use", "chec", "--create", "--json").json["name"] == "chec"


def test_show_folds_results_and_unfolds_a_range(cli):
    cli("replay", "sample:checkout")
    folded = cli("show").out
    assert "  │ Never edit the migrations folder. Another team owns it.\n" in folded
    assert "→ TR-1 Read /work/shop/cart.py\n  └ 149 lines\n" in folded
    assert max(map(len, folded.splitlines())) <= 80
    part = cli("show", "--from", 2, "--to", 2, "--full").out
    assert ("def net_amount(order):" in part, "TR-2" in part, "User" in part) == (
        True,
        False,
        False,
    )
    assert "There is no step 99" in cli("show", "--from", 99).err
    assert "comes before" in cli("show", "--from", 5, "--to", 2).err
    assert cli("export", "--from", 2).status == 2


def test_undone_steps_are_mentioned_and_not_shown(cli, tmp_path):
    undo = {"type": "mark", "mark": "undo", "id": "step-1"}
    load(cli, tmp_path, "a", task("Wrong"), undo, task("Right"), title="T")
    for text in (cli("show").out, cli("export", "--format", "markdown").out):
        assert ("Step 1 was undone." in text, "Wrong" in text, "Right" in text) == (
            True,
            False,
            True,
        )


@pytest.mark.parametrize("text", HOSTILE)
def test_stored_text_adds_no_heading_link_or_html(cli, tmp_path, text):
    call = {"type": "call", "tool": text, "args": {text: text}, "thought": text, "output": text}
    load(cli, tmp_path, "a", task(text), call, {"type": "compaction", "content": text}, title=text)
    parser = MarkdownIt()
    parser.validateLink = lambda url: True
    page = cli("export", "--format", "markdown").out
    tops = [
        each.tag for each in parser.parse(page) if each.type == "heading_open" and not each.level
    ]
    assert tops == ["h1", "h2", "h2"]
    html = parser.render(page)
    assert [tag for tag in ("<script", "<img", "<a ") if tag in html] == []
    assert (html.count("<details>"), html.count("</details>")) == (2, 2)
    shown = cli("show", "--full").out
    heads = [line.split()[0] for line in shown.split("\n")[1:] if line[:1].strip()]
    assert (heads, "\x1b" in shown) == (["User", "Agent", "→", "Compaction"], False)


def test_ordinary_markdown_keeps_its_look(cli, tmp_path):
    load(cli, tmp_path, "a", task("Use **bold** and `List<int>`,\nas in [this](src/a.py)."))
    quote = "> Use **bold** and `List<int>`,\n> as in [this](src/a.py).\n"
    assert cli("export", "--format", "markdown").out.endswith(f"## User\n\n{quote}")


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("cd /Users/dev.one/app", "cd ~/app"),
        ("It is in /home/dev.", "It is in ~."),
        ("file:///home/dev/a and /root/b", "file://~/a and ~/b"),
        ("C:\\Users\\Dev One\\app and /mnt/c/Users/dev/app", "~\\app and ~/app"),
        ('{"out": "a\\n/home/dev/b"}', '{"out": "a\\n~/b"}'),
        ("/home/dev/.claude/projects/-home-dev-app", "~/.claude/projects/~-app"),
        ("https://example.com/home/page src/home/view.py", None),
    ],
)
def test_home_folders_are_hidden(text, hidden):
    assert anonymous(text) == (hidden or text)


@pytest.mark.parametrize("format", ["memcli", "markdown", "openai", "graphml"])
def test_redact_hides_home_folders_in_every_format(cli, tmp_path, format):
    path = "/Users/someone/app/a.py"
    call = {"type": "call", "tool": "Read", "args": {"file_path": path}, "output": path}
    load(cli, tmp_path, "a", task(f"Read {path}"), call, project="/Users/someone/app")
    assert "someone" in cli("export", "--format", format, "--no-redact").out
    out = cli("export", "--format", format, "--redact").out
    assert ("someone" in out, "~/app/a.py" in out) == (False, True)


def test_a_results_length_is_given_even_if_it_says_line(cli, tmp_path):
    call = {"type": "call", "tool": "bash", "args": {}, "output": "pipeline started\nok"}
    (path := tmp_path / "run.jsonl").write_text(json.dumps(call))
    cli("replay", path)
    assert "pipeline started; ok (2 lines)" in cli("export", "--format", "markdown").out
