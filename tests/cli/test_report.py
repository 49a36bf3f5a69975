"""The report, as a file and in Chromium. Every trace and secret here is invented."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from memcli.cli.report import data, render
from memcli.steps import ActionStep, CompactionStep, SystemPromptStep
from tests.paths import CASES

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
KEY = "ghp_" + "Zq7x" * 9
MARKUP = "</script></svg><img src=x onerror=\"document.title='changed'\">"


def call(tool="read", output="ok", **args):
    return {"type": "call", "tool": tool, "args": args, "output": output}


def reads(count):
    return [call(path=f"f{n}.py", output=f"value_{n} = {n}\n" * 8) for n in range(count)]


def rows(html):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', html)[1])


class Words:
    exact = False

    def __call__(self, text):
        return len(text.split())


@pytest.fixture
def report(cli, tmp_path):
    """Write the report of these trace lines, and return its path."""

    def write(lines, *options):
        if lines:
            added = cli("import", "-", "--json", stdin="\n".join(map(json.dumps, lines)))
            assert cli("use", added.json["sessions"][0]["name"]).status == 0
        outcome = cli("report", "-o", tmp_path / "report.html", *options)
        assert outcome.status == 0, outcome.err
        return tmp_path / "report.html"

    return write


@pytest.fixture(scope="module")
def browser():
    names = "chromium", "chromium-browser", "google-chrome"
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser):
    """Open a report. The test fails if the page asks for anything else, or logs an error."""
    page, trouble = browser.new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))

    def open_page(path, address=""):
        page.on(
            "request",
            lambda asked: asked.url.partition("#")[0] == path.as_uri() or trouble.append(asked.url),
        )
        page.goto(path.as_uri() + address)
        return page

    yield open_page
    page.close()
    assert trouble == []


def test_secrets_are_masked_everywhere_unless_asked_otherwise(report):
    lines = [
        # Previews are cut at these places, in the middle of the key.
        *({"type": "task", "content": f"{'x' * cut} {KEY}"} for cut in (225, 145, 110, 85)),
        call(KEY, f"{KEY[:6]}\x1b[0m{KEY[6:]}", password="hunter-two", nested={"in": [KEY]}),
        {"type": "task", "direction": "out", "id": KEY, "peer": KEY, "content": "Go", "error": KEY},
        {"type": "message", "speaker": KEY, "content": KEY},
    ]
    masked = report(lines).read_text()
    assert "Zq7x" not in masked
    assert "hunter-two" not in masked
    plain = report([], "--no-redact").read_text()
    assert KEY in plain
    assert "hunter-two" in plain
    assert "Secrets are not masked" in plain


def test_the_title_is_masked_and_estimates_are_called_so():
    html = render(KEY, [ActionStep("read", step_number=1)], Words(), 100)
    assert "Zq7x" not in html
    assert "Token counts are estimates" in html
    assert "simulation" in html


def test_text_is_whole_and_late_results_are_in_it(report):
    long = "a line of the log\n" * 5000 + "部署失败"
    sent = {"type": "task", "direction": "out", "id": "7a", "peer": "ci", "content": "Build"}
    html = report([sent, {"type": "task", "id": "7a", "output": long}]).read_text()
    (row,) = rows(html)
    assert (row["state"], row["fields"][-1]) == ("completed", ["Response", long])
    assert "部署失败" in html


def test_a_compaction_leaves_the_system_prompt_and_its_summary():
    steps = [
        SystemPromptStep("Be brief", step_number=1),
        ActionStep("read", observation="one two three", step_number=2),
        SystemPromptStep("Be brief", step_number=3),
        CompactionStep("Counted", step_number=4),
    ]
    *_, (_, before), (_, after) = data.ReportFigures(
        steps, Words(), 100
    ).analysis.sizes.after_each_step
    assert (before, after) == ({"system": 6, "call": 6, "result": 7}, {"system": 6, "summary": 8})


def test_the_chart_marks_the_budget_and_each_compaction(report):
    html = report([*reads(9), {"type": "compaction", "content": "So far"}] * 3, "--budget", "1k")
    chart = re.search(r"(?s)<svg.*?</svg>", html.read_text())[0]
    marks = re.findall(r'(?s)class="series is-(budget|compaction)">(.*?)</g>', chart)
    assert [(name, paths.count("<path") - paths.count("<a ")) for name, paths in marks] == [
        ("budget", 1),
        ("compaction", 3),
    ]


def test_thinning_a_chart_keeps_its_peak():
    points = [(n, data.Sizes(result=900 if n == 1234 else n % 7)) for n in range(1, 5001)]
    thin = data.thinned(points)
    assert len(thin) < 500
    assert points[1233] in thin


def test_the_comparison_agrees_with_compare(report, cli):
    edits = [call("edit", path=f"f{n}.py", old_string=f"value_{n} = {n}") for n in range(40)]
    html = report([*reads(40), *edits], "--budget", "1k").read_text()
    scores = cli("compare", "--budget", "1k", "--json").json
    assert any(score["forced_repeats"] for score in scores)
    assert re.findall(r"<th>([\w ]+) <small>.*\s*<td>(\d+)/(\d+)", html) == [
        (score["policy"], str(score["forced_repeats"]), str(score["judged"])) for score in scores
    ]


def test_a_budget_that_nothing_fits_is_explained(report):
    lines = [{"type": "system", "content": "Take great care. " * 50}, *reads(3)]
    assert "No policy fits this budget" in report(lines, "--budget", "20").read_text()


def test_bad_input_is_refused_and_nothing_is_written(cli, db, tmp_path):
    target = tmp_path / "out.html"
    assert cli("report", "-o", target, "--budget", "none").status == 2
    assert "no session 'absent'" in cli("report", "-o", target, "-s", "absent").err
    assert "does not exist" in cli("report", "-o", tmp_path / "absent" / "out.html").err
    assert not target.exists()
    assert not db.exists()


def test_an_empty_session_says_so(cli):
    assert "This session has no steps yet" in cli("report", "-o", "-").out


def test_stored_text_stays_text_and_fits_any_screen(report, visit):
    awkward = map(json.loads, (CASES / "awkward-text.jsonl").read_text().strip().split("\n"))
    wide = call("w" * 300, "w" * 3000, **{"k" * 300: 1})
    lines = [{"type": "task", "content": MARKUP}, call("<img src=x>", MARKUP), wide, *awkward]
    page = visit(report([*lines, *reads(10), *reads(10)], "--budget", "1k"))
    page.evaluate("document.querySelectorAll('details').forEach(row => row.open = true)")
    for text in (MARKUP, "list[int] :smile:", r"half an emoji \ud83d", "18446744073709551617"):
        expect(page.locator("pre", has_text=text).first).to_be_visible()
    assert page.locator("img").count() == 0
    assert page.title().endswith("memcli report")
    for width in (320, 390, 768, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("#outgoing svg:visible").count() == 1


def test_the_page_follows_the_colour_scheme(report, visit):
    page, red = visit(report(reads(1))), {}
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        red[scheme] = int(re.search(r"\d+", colour)[0])
    assert red["dark"] < 50 < 200 < red["light"]


def test_five_thousand_steps_can_be_searched_paged_and_linked_to(report, visit):
    last = {"type": "call", "tool": "run", "args": {}, "error": "ok\n" * 9000 + "Lost a[0] Needle"}
    page = visit(report([*reads(4999), last], "--budget", "2k"))
    expect(page.locator("#policies")).to_contain_text(re.compile(r"Only the first \d+ of 5,000"))
    ids = page.locator("#list .id")
    page.click("#next")
    expect(ids).to_have_text([f"TR-{n}" for n in range(51, 101)])

    page.fill("#search", "needle a[0]")
    expect(ids).to_have_text(["TR-5000"])
    expect(page.locator("summary mark")).to_have_text(["a[0]", "Needle"])
    assert page.locator("summary").bounding_box()["height"] < 50
    page.click("summary")
    expect(page.locator("pre mark").first).to_be_in_viewport()

    for _ in range(2):
        page.fill("#search", "nowhere")
        expect(ids).to_have_count(0)
        page.click("#outgoing .wide .is-failed circle")
        expect(page.locator("details[open] .id")).to_have_text("TR-5000")
    page.select_option("#filter", "failed")
    expect(ids).to_have_text(["TR-5000"])


def test_a_session_with_counts_shows_them_as_usage_does(cli):
    cli("replay", "sample:checkout")
    page = cli("report", "-o", "-").out
    assert "Reported context size by step, with a peak of 17,951 tokens" in page
    assert "Not in the transcript" in page
    assert f"${cli('usage', '--json').json[0]['cost']:.2f}" in page


def opened(page):
    return page.locator("details[open] .id")


def test_the_address_keeps_the_step_the_search_and_the_page(report, visit):
    page = visit(report(reads(130)))
    page.locator("#search").press_sequentially("value")
    page.click("#next")
    expect(page.locator("summary").first).to_be_focused()
    page.click("summary:has-text('TR-60')")
    assert page.url.endswith("#TR-60?q=value&page=2")

    page.reload()
    expect(opened(page)).to_have_text("TR-60")
    expect(opened(page)).to_be_in_viewport()
    expect(page.locator("#search")).to_have_value("value")
    page.click("nav >> text=Repeats")
    expect(page).to_have_url(re.compile(r"#repeats\?q=value&page=2$"))
    page.go_back()
    expect(opened(page)).to_have_text("TR-60")
    expect(opened(page)).to_be_in_viewport()

    page.go_back()
    expect(opened(page)).to_have_count(0)
    expect(page.locator("#count")).to_contain_text("51 to 100")
    page.go_back()
    expect(page.locator("#count")).to_contain_text("1 to 50")
    expect(page.locator("#search")).to_have_value("value")
    page.go_back()
    expect(page.locator("#search")).to_have_value("")


@pytest.mark.parametrize("address", ["#TR-50", "#tr-50?q=nowhere", "#step-50?page=x&only=y"])
def test_a_linked_step_at_the_end_of_a_page_opens_in_view(report, visit, address):
    page = visit(report([*reads(49), call(output="line\n" * 99), *reads(5)]), address)
    expect(opened(page)).to_have_text("TR-50")
    expect(page.locator("details[open] pre").last).to_be_in_viewport(ratio=1)


def test_a_long_text_is_shown_in_part_until_asked(report, visit):
    page = visit(report([call(output="ok\n" * 9000 + "The end")]), "#TR-1")
    expect(page.locator("pre")).not_to_contain_text("The end")
    page.click("text=Show all")
    expect(page.locator("pre")).to_contain_text("The end")


def test_compactions_causes_and_repeats_are_links(report, visit):
    page = visit(report([*reads(3), {"type": "compaction", "content": "So far"}, *reads(1)]))
    rule = page.locator("#context .wide .reach").first
    rule.scroll_into_view_if_needed()
    box = rule.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(opened(page)).to_have_text("step-4")

    page.click("#repeats li:has(a:text('Forgotten')) .meter")
    expect(page.locator("#list .id")).to_have_text(["TR-4"])
    page.click("summary")
    page.click(".body a:text('TR-1')")
    expect(opened(page)).to_have_text("TR-1")
    expect(page.locator(".body")).to_contain_text("repeated by TR-4")
    page.go_back()
    expect(opened(page)).to_have_text("TR-4")


def test_states_show_and_can_be_searched_for(cli, report, visit):
    cli("replay", "sample:two-agents")
    page = visit(report([]))
    page.fill("#search", "input-required")
    expect(page.locator("#list .flag")).to_have_text(["input-required"])
    page.fill("#search", "answered")
    expect(page.locator("#list .who")).to_have_text(["user"])


def test_a_debate_has_the_rounds_and_novelty_of_statements(cli, report, visit):
    cli("replay", "sample:debate")
    said, page = cli("statements", "--json").json, visit(report([]))
    figures = [text for text in page.locator("#debate .number").all_inner_texts() if text]
    assert figures == [f"{row['novelty']:.0%}" for row in said]
    page.click("#debate a:text('Round 2')")
    expect(page.locator("#list .flag").first).to_have_text("round 2")
    shown = page.locator("#list .id").all_inner_texts()
    assert [row["round"] == 2 for row in said] == [f"step-{row['step']}" in shown for row in said]


def test_the_heading_says_what_was_asked_and_no_tool_is_dropped(report):
    tools = [call(f"tool{n}", replace_all=False, city="Oslo") for n in range(9)]
    html = report([{"type": "task", "content": "Fix the cart"}, *tools]).read_text()
    assert "<h1>Fix the cart</h1>" in html
    assert re.search(r"\(3 others\)\s*<small>3 calls", html)
    assert rows(html)[1]["preview"] == "replace_all=false city=Oslo"


def asked(peer, **outcome):
    return {"type": "task", "direction": "out", "peer": peer, "content": "Go", **outcome}


def test_the_failed_filter_has_every_request_that_is_counted_as_failed(report, visit):
    lines = [
        asked("a", output="ok"),
        asked("b", error="No"),
        asked("c", state="rejected", error="No"),
    ]
    page = visit(report(lines))
    expect(page.locator(".tiles")).to_contain_text("2 failed")
    page.select_option("#filter", label="Failed (2)")
    expect(page.locator("#list .flag")).to_have_text(["failed", "rejected"])


def test_a_long_name_can_be_read_whole(report, visit):
    names = [f"regional-warehouse-inventory-agent-{side}" for side in ("east", "west")]
    page = visit(report([asked(name, output="ok") for name in names]))
    assert page.locator("#outgoing .wide .axis.y title").all_text_contents() == names[::-1]
    expect(page.locator("#list .who").first).to_have_attribute("title", names[0])
    page.click("summary")
    expect(page.locator(".body .note")).to_contain_text(names[0])


def test_argument_names_keep_their_case(report, visit):
    page = visit(report([call("Grep", **{"-n": True, "-A": 2})]), "#TR-1")
    assert page.locator(".field h4").all_inner_texts() == ["-n", "-A", "Response"]


def test_a_link_to_an_unknown_step_says_so(report, visit):
    page = visit(report(reads(3)), "#TR-99")
    notice = page.get_by_role("alert")
    expect(notice).to_have_text("This report has no step or section “TR-99”.")
    expect(notice).to_be_in_viewport()
    page.click("nav >> text=Tokens")
    expect(page.locator("#missing")).to_be_empty()


@pytest.mark.parametrize(("name", "is_fork"), [("parent", False), ("child", True)])
def test_a_forks_chart_says_what_it_covers(cli, report, visit, name, is_fork):
    cli("replay", CASES / "recorded" / "codex-fork" / f"{name}.jsonl")
    text = visit(report([])).locator("#context").inner_text()
    assert "as the provider counted it" in text
    assert ("the chart covers only its own steps" in text) == is_fork
