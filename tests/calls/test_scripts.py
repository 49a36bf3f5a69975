"""Codex's `exec` tool: JavaScript that calls the other tools."""

import json

import pytest

from memcli import ActionStep
from memcli.calls.describe import summarize
from memcli.calls.effects import ParsedCall
from memcli.calls.results import Output, body, unwrap
from memcli.messages.tool_calls import command_result

CAT = 'tools.exec_command({cmd:"cat a.py"})'


def script(source, result=None):
    return ActionStep("exec", {"input": source}, observation=result)


def chunk(output, id="1a", **fields):
    return json.dumps({"chunk_id": id, "wall_time_seconds": 0.2, **fields, "output": output})


def printed(*texts, status="completed"):
    return "\n".join([f"Script {status}\nWall time 0.3 seconds\nOutput:\n", *texts])


def test_a_result_gives_each_output_and_the_first_failure():
    ok, bad = chunk("one", exit_code=0), chunk("two", exit_code=2)
    assert unwrap(printed(ok)) == Output("one", 0)
    assert unwrap(printed(ok, "and", bad, ok)) == Output("one\nand\ntwo\none", 2)
    assert unwrap(printed(f'{{"value":{bad}}}')).exit_code == 2
    assert unwrap(printed('{"exit_code": 3, "output": "a file"}')).exit_code is None
    assert unwrap(printed(chunk("", session_id=7))).running == "session ID 7"
    assert unwrap(printed(status="running with cell ID 4")).running == "cell ID 4"
    assert command_result(printed("Script error:\nboom", status="failed")).state == "failed"


def test_what_varies_is_left_out_even_of_json_that_was_cut():
    assert body(printed(chunk("one two", "1a")[:-4])) == body(printed(chunk("one two", "2b")[:-4]))


@pytest.mark.parametrize(
    "source",
    [
        f"text(await {CAT})",
        f"// @exec: {{}}\nconst r = await {CAT};\ntext(r.output);",
        "const cmd = `cat a.py`; text(await tools.exec_command({cmd, 'yield_time_ms': 10,}))",
    ],
)
def test_a_script_of_one_call_means_what_that_call_does(source):
    direct = ActionStep("exec_command", {"cmd": "cat a.py"})
    assert ParsedCall(script(source)).certain == ParsedCall(direct).certain
    assert ParsedCall(script(source)).likely == ParsedCall(direct).likely
    assert summarize(script(source, printed(chunk("x = 1", exit_code=0)))) == "exec cat a.py: x = 1"


def test_several_calls_read_only_if_each_does():
    both = "for (const r of await Promise.all([{}, tools.exec_command({{cmd: '{}'}})])) text(r)"
    reads, writes = (script(both.format(CAT, command)) for command in ("cat b.py", "make"))
    assert (ParsedCall(reads).certain.access, ParsedCall(reads).likely.read) == (
        "read",
        ["a.py", "b.py"],
    )
    assert ParsedCall(writes).certain.access == "write"


def test_a_patch_changes_only_its_files():
    patch = json.dumps("*** Begin Patch\n*** Update File: a.py\n@@\n-x = 1\n+x = 2\n*** End Patch")
    call = script(f"const patch = {patch};\ntext(await tools.apply_patch(patch));")
    assert (ParsedCall(call).certain.writes_only, ParsedCall(call).quoted_lines) == (
        ("a.py",),
        ["x = 1"],
    )


@pytest.mark.parametrize(
    "source",
    [
        f"text(await {CAT}); await tools[name]()",
        f"text((await {CAT}).output.slice(9))",
        "text(await tools.exec_command({cmd: `cat ${name}`}))",
        'text(await tools.exec_command({cmd: "cat a.py" + more}))',
        'let c = "ls"; c = other; text(await tools.exec_command({cmd: c}))',
        'text(await tools.exec_command({cmd: "cat a.py',
        "tools.exec_command(" + "[" * 5_000,
        "",
    ],
)
def test_what_is_not_plainly_understood_may_write_anything(source):
    meaning = ParsedCall(script(source)).certain
    assert (meaning.access, meaning.writes_only) == ("write", ())
