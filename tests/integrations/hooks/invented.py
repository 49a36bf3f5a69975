"""Invented transcripts, in the shapes that Claude Code and Codex write."""

from tests.programs import write_trace

TIME = "2026-02-03T09:00:00.000Z"


def claude_lines(session, *contents, agent=None):
    """The user and the model by turns."""
    common = {"sessionId": session, "timestamp": TIME, "isSidechain": bool(agent), "agentId": agent}
    for n, content in enumerate(contents):
        role = "assistant" if n % 2 else "user"
        link = {"uuid": f"{agent}-{n}", "parentUuid": f"{agent}-{n - 1}" if n else None}
        yield common | link | {"type": role, "message": {"role": role, "content": content}}


def use(id, name="Bash", **arguments):
    return [{"type": "tool_use", "id": id, "name": name, "input": arguments}]


def result(id, text):
    return [{"type": "tool_result", "tool_use_id": id, "content": text}]


def claude_transcript(folder, session, rule, *more, agent=None, output="ok"):
    name = f"{session}/subagents/agent-{agent}" if agent else session
    contents = rule, use("t1", command="cat a.txt"), result("t1", output), *more
    lines = claude_lines(session, *contents, agent=agent)
    return write_trace(folder / "claude" / "projects" / "-shop" / f"{name}.jsonl", lines)


def codex_transcript(folder, thread, rule, output="ok"):
    """It ends on a compaction that keeps nothing."""
    said = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": rule}]}
    call = {"name": "exec_command", "arguments": '{"cmd": "cat a.txt"}', "call_id": "c1"}
    records = [
        ("session_meta", {"id": thread}),
        ("response_item", said),
        ("response_item", {"type": "function_call"} | call),
        ("response_item", {"type": "function_call_output", "call_id": "c1", "output": output}),
        ("compacted", {"message": "A file was read.", "replacement_history": []}),
    ]
    path = folder / "codex/sessions/2026/02/03" / f"rollout-2026-02-03T09-00-00-{thread}.jsonl"
    return write_trace(path, ({"timestamp": TIME, "type": k, "payload": p} for k, p in records))
