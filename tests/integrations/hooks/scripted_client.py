"""Runs a client against a scripted model on loopback, and prints the requests that it made.

It is a program of its own, so that both can share a network namespace that has no way out.
Its input is {"commands": [...], "env": {...}, "script": {"main": [STEP, ...], "agent": [...]}}.
A STEP is {"text": ...} or {"tool": ..., "input": ...}, with the "tokens" to report if they matter.
"""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SUMMARY = "<summary>Some files were read.</summary>"
job = json.load(sys.stdin)
requests = []


def kind_of(headers, body):
    if "messages" in body:
        asked = json.dumps([each for each in body["messages"] if each["role"] == "user"][-1:])
        if "<summary> block" in asked:
            return "compact"
        if not body.get("tools"):
            return "side"
        return "agent" if headers.get("x-claude-code-agent-id") else "main"
    turn = json.loads(headers.get("x-codex-turn-metadata") or "{}")
    if turn.get("request_kind") == "compaction":
        return "compact"
    return "agent" if turn.get("parent_thread_id") else "main"


def anthropic_events(n, body, step):
    usage = {"input_tokens": step.get("tokens", 1000), "output_tokens": 20} | step.get("usage", {})
    if "tool" in step:
        block = {"type": "tool_use", "id": f"toolu_{n}", "name": step["tool"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step["input"])}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step["text"]}
    message = {"id": f"msg_{n}", "type": "message", "role": "assistant", "model": body["model"]}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    stop = "tool_use" if "tool" in step else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}
    yield {"type": "message_stop"}


def responses_events(n, body, step):
    if "tool" in step:
        item = {"type": "custom_tool_call", "id": f"ctc_{n}", "call_id": f"call_{n}"}
        item |= {"name": step["tool"], "input": step["input"]}
    else:
        item = {"type": "message", "id": f"msg_{n}", "role": "assistant"}
        item["content"] = [{"type": "output_text", "text": step["text"]}]
    tokens = step.get("tokens", 1000)
    usage = {"input_tokens": tokens, "output_tokens": 20, "total_tokens": tokens + 20}
    yield {"type": "response.created", "response": {"id": f"resp_{n}"}}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    yield {"type": "response.completed", "response": {"id": f"resp_{n}", "usage": usage}}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path.partition("?")[0] not in ("/v1/messages", "/v1/responses"):
            return self.send_error(404)
        kind = kind_of(self.headers, body)
        requests.append({"kind": kind, "items": body.get("messages") or body["input"]})
        left = job["script"].get(kind)
        step = left.pop(0) if left else {"text": SUMMARY if kind == "compact" else "Done."}
        events = anthropic_events if "messages" in body else responses_events
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in events(len(requests), body, step):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
        return None

    def log_message(self, *_):
        pass


if "--new-namespace" in sys.argv:  # Its loopback starts down: SIOCSIFFLAGS, IFF_UP.
    with socket.socket() as control:
        fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 1))
with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    for command in job["commands"]:
        subprocess.run(
            [word.replace("{url}", url) for word in command],
            env=job["env"] | {"ANTHROPIC_BASE_URL": url},
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            check=True,
            timeout=150,
        )
    server.shutdown()
json.dump(requests, sys.stdout)
