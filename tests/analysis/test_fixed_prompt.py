"""The fixed prompt is named part by part, from invented transcripts in the clients' shapes."""

import json

import pytest

from memcli.analysis.fixed_prompt import combined_parts, find_fixed_prompt
from memcli.analysis.session import SessionAnalysis
from memcli.log.events import numbered, steps_in
from memcli.session.catalog import Catalog
from memcli.text.tokens import TokenCounter
from memcli.traces import read_trace
from tests.session.test_bookmarks import check_cuts

RULES = "Keep the shop tidy and the tests green.\n" * 100
SKILLS = "- tidy: Tidies the shop and sweeps the floor.\n" * 30
PATH = "/shop/CLAUDE.md"
READ, WRITE = 0.1e-6, 1.25e-6
count = TokenCounter()


def tool(name, sentences, **more):
    about = "It looks things up in the records. " * sentences
    return {"name": name, "description": about, "input_schema": {"type": "object"}, **more}


def shape(*tools):
    system = [{"type": "text", "text": "You help in a shop. " * 200}]
    return {"type": "api-request-shape", "shape": {"system": system, "tools": list(tools)}}


def attachment(kind, rendered=None, **fields):
    line = {"type": "attachment", "attachment": {"type": kind, **fields}}
    return line | ({"rendered": [{"content": f"<note>{rendered}</note>"}]} if rendered else {})


def says(text):
    return {"type": "user", "message": {"role": "user", "content": text}}


def reply(number, block, cached=20_000):
    usage = {"input_tokens": 0, "output_tokens": 9, "cache_read_input_tokens": cached}
    usage["cache_creation_input_tokens"] = 20_000 - cached
    message = {"id": f"msg_{number}", "model": "claude-haiku-4-5", "usage": usage}
    return {"type": "assistant", "message": message | {"content": [block]}}


def calls(number, name, cached=20_000):
    use = {"type": "tool_use", "id": f"t{number}", "name": name, "input": {}}
    result = {"type": "tool_result", "tool_use_id": f"t{number}", "content": "fine"}
    return [reply(number, use, cached), says([result])]


def current(path=PATH):
    names = ["Cron", "mcp__my_desk__open", "mcp__my_desk__close"]
    tools = tool("Bash", 300), tool("mcp__weather__look", 50)
    return [
        says("Go"),
        attachment("deferred_tools_delta", "\n".join(names), addedLines=names),
        attachment("mcp_instructions_delta", "Ask.", addedNames=["my desk"], addedBlocks=["Ask."]),
        attachment("skill_listing", SKILLS, content=SKILLS),
        attachment("instructions", RULES, files=[{"path": path, "content": RULES}]),
        shape(*tools),
        *calls(1, "Bash", cached=0),
        shape(*tools, tool("mcp__my_desk__open", 500, defer_loading=True)),
        *calls(2, "mcp__weather__look"),
        *calls(3, "Bash"),
    ]


def older():
    """Attachments with no wording: before any step, within a reply, and after a compaction."""
    return [
        attachment("skill_listing", content=SKILLS),
        says("Go"),
        reply(1, {"type": "text", "text": "Let me see."}),
        attachment("deferred_tools_delta", addedLines=["mcp__desk__open"]),
        *calls(1, "Bash"),
        *calls(2, "Bash"),
        {"type": "system", "subtype": "compact_boundary"},
        says("So far so good.") | {"isCompactSummary": True},
        attachment("deferred_tools_delta", addedLines=["mcp__desk__open"]),
        *calls(3, "Bash"),
    ]


def claude(lines):
    stamps = (
        {"uuid": f"u{at}", "sessionId": "s", "timestamp": f"2026-06-01T10:00:{at:02}Z"}
        for at in range(60)
    )
    return "".join(json.dumps(line | next(stamps)) + "\n" for line in lines)


def codex(call):
    def message(role, *texts):
        content = [{"type": "input_text", "text": text} for text in texts]
        return {"type": "message", "role": role, "content": content}

    servers = (
        "<tools>\n- goals: Goals.\n- mcp__desk: Tickets.\n- mcp__weather: Forecasts.\n</tools>"
    )
    rules = f"# AGENTS.md instructions for /shop\n\nBe brief.\n\n--- project-doc ---\n\n{RULES}"
    items = [
        {"type": "additional_tools", "role": "developer", "tools": [tool("exec", 300)]},
        message("developer", f"<skills_instructions>{SKILLS}</skills_instructions>", servers),
        message("user", rules),
        message("user", "Go"),
        call | {"call_id": "c1"},
    ]
    usage = {"last_token_usage": {"input_tokens": 9000, "output_tokens": 9}}
    lines = [
        ("session_meta", {"id": "s", "base_instructions": {"text": "You help in a shop."}}),
        *(("response_item", item) for item in items),
        ("event_msg", {"type": "token_count", "info": usage}),
    ]
    return "".join(json.dumps({"type": kind, "payload": each}) + "\n" for kind, each in lines)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "shop.jsonl"


def analysed(file, text):
    file.write_text(text)
    return SessionAnalysis(list(numbered(read_trace(file).runs[0].entries)), count)


def by_name(parts):
    return {part.name or part.kind: part for part in parts}


def stored(db, name="shop"):
    return by_name(SessionAnalysis(Catalog(db).open(name).entries(), count).fixed_prompt)


def test_each_part_has_its_size_and_what_the_requests_paid(file):
    parts = by_name(analysed(file, claude(current())).fixed_prompt)
    assert set(parts) == {"unseen", "system", "tools", "skills", PATH, "weather", "my_desk"}
    expected = {PATH: count(RULES), "skills": count(SKILLS), "tools": 2420, "weather": 420}
    assert {name: parts[name].size for name in expected} == pytest.approx(expected, rel=0.1)
    assert parts["my_desk"].size < 40  # Its tools are deferred.
    assert (parts["weather"].called, parts["my_desk"].called) == (True, False)
    assert sum(part.size for part in parts.values()) == pytest.approx(20_000, abs=20)
    assert parts[PATH].cost == pytest.approx(parts[PATH].size * (WRITE + 2 * READ))


def test_only_the_chosen_requests_count(file):
    found = analysed(file, claude(current()))
    rules = by_name(find_fixed_prompt(found.history, found.sizes, {2}))[PATH]
    assert (rules.tokens, rules.cost) == (rules.size, pytest.approx(rules.size * READ))


def test_what_was_attached_leaves_with_a_compaction_and_makes_no_step(file):
    found = analysed(file, claude(older()))
    parts = by_name(found.fixed_prompt)
    assert (parts["skills"].tokens, parts["desk"].tokens) == (
        2 * parts["skills"].size,
        2 * parts["desk"].size,
    )
    without = analysed(file, claude(line for line in older() if line["type"] != "attachment"))
    assert [(s.handle, s.text) for s in found.steps] == [(s.handle, s.text) for s in without.steps]


def test_a_server_that_only_a_sub_agent_called_was_called(file):
    own = analysed(file, claude(older())).fixed_prompt
    theirs = analysed(
        file, claude([says("Go"), *calls(1, "mcp__desk__open"), *calls(2, "mcp__other__x")])
    )
    servers = [p for p in combined_parts(own + theirs.fixed_prompt) if p.kind == "mcp"]
    assert (by_name(own)["desk"].called, [(p.name, p.called) for p in servers]) == (
        False,
        [("desk", True)],
    )


@pytest.mark.parametrize(
    "call",
    [
        {"type": "function_call", "name": "look", "namespace": "mcp__weather", "arguments": "{}"},
        {"type": "function_call", "name": "read_mcp_resource", "arguments": '{"server":"weather"}'},
        {"type": "custom_tool_call", "name": "exec", "input": "await tools.mcp__weather__look({})"},
    ],
)
def test_codex_has_its_parts_in_items(file, call):
    parts = by_name(analysed(file, codex(call)).fixed_prompt)
    expected = {"AGENTS.md for /shop": count(RULES), "skills": count(SKILLS), "tools": 2420}
    assert {name: parts[name].size for name in expected} == pytest.approx(expected, rel=0.1)
    assert parts["AGENTS.md in Codex's home"].size < 20
    assert (parts["weather"].called, parts["desk"].called) == (True, False)
    assert parts["tools"].cost is None


@pytest.mark.parametrize("odd", [None, 7, "text", [None, 7, {"name": 7, "path": [], "content": 7}]])
def test_records_of_other_shapes_lose_no_line(file, odd):
    kinds = "instructions", "nested_memory", "deferred_tools_delta", "mcp_instructions_delta"
    fields = dict.fromkeys(["files", "content", "addedLines", "addedNames", "addedBlocks"], odd)
    shapes = (
        {"type": "api-request-shape", "shape": s} for s in (odd, {"system": odd, "tools": odd})
    )
    lines = [
        says("Go"),
        *shapes,
        *(attachment(kind, **fields) for kind in kinds),
        *calls(1, "Bash"),
    ]
    file.write_text(claude(lines))
    trace = read_trace(file)
    assert (list(trace.skipped), len(steps_in(trace.runs[0].entries))) == ([], 2)


@pytest.mark.parametrize("lines", [current(), older()], ids=["current", "older"])
def test_a_growing_file_has_the_same_parts(tmp_path, lines):
    more = [line for number in range(4, 12) for line in (shape(), *calls(number, "Bash"))]
    assert check_cuts(tmp_path, claude(lines + more).encode(), seed=1, cuts=30)


def test_usage_names_the_parts_and_an_export_keeps_them(cli, db, file, tmp_path):
    file.write_text(claude(current()))
    cli("import", file)
    shown = " ".join(cli("usage", "-s", "shop").out.split())
    assert PATH in shown
    assert "MCP servers that were never called: my_desk." in shown
    assert "Not in the transcript: hidden reasoning and images." in shown
    copy, other = tmp_path / "copy.jsonl", tmp_path / "other.db"
    copy.write_text(cli("export", "-s", "shop").out)
    cli("import", copy, "--db", other)
    assert stored(other, Catalog(other).every()[0].name) == stored(db)


def test_names_are_masked_and_erased_with_their_session(cli, db, file):
    secret = "ghp_" + "a1B2c3D4e5F6" * 3
    file.write_text(claude(current(f"/hideout/{secret}/CLAUDE.md")))
    cli("import", file, "--redact")
    [name] = (name for name, part in stored(db).items() if part.kind == "instructions")
    assert name.startswith("/hideout/")
    assert secret not in name
    assert cli("forget", "-s", "shop", "--yes").status == 0
    assert not any(b"hideout" in each.read_bytes() for each in db.parent.glob(f"{db.name}*"))
