"""Messages in each provider's style, and an agent's loop on its SDK."""

import json

from tests.providers import Call

STYLES = ("openai", "anthropic", "responses")
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = {
    "openai": [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}],
    "anthropic": [{"name": "read", "input_schema": SCHEMA}],
    "responses": [{"type": "function", "name": "read", "parameters": SCHEMA, "strict": False}],
}
PNG = "iVBORw0KGgo" * 2000


def user(text):
    return {"role": "user", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


def log(name, lines=40):
    return "\n".join(f"{name}: worker_{at} finished batch {at * 37}" for at in range(lines))


def image(style):
    url = f"data:image/png;base64,{PNG}"
    source = {"type": "base64", "media_type": "image/png", "data": PNG}
    return {
        "openai": {"type": "image_url", "image_url": {"url": url}},
        "anthropic": {"type": "image", "source": source},
        "responses": {"type": "input_image", "image_url": url, "detail": "auto"},
    }[style]


def words(style, text):
    return {"type": "input_text" if style == "responses" else "text", "text": text}


def asking(style, calls, thought=""):
    if style == "anthropic":
        uses = [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in calls
        ]
        return [said([*([words(style, thought)] if thought else []), *uses])]
    made = [(c.id, {"name": c.name, "arguments": json.dumps(c.arguments)}) for c in calls]
    if style == "openai":
        listed = [{"id": id, "type": "function", "function": function} for id, function in made]
        return [said(thought or None) | {"tool_calls": listed}]
    items = [{"type": "function_call", "call_id": id, **function} for id, function in made]
    return [*([said(thought)] if thought else []), *items]


def answering(style, results):
    """`results` has the output for each call's id."""
    if style == "anthropic":
        blocks = [
            {"type": "tool_result", "tool_use_id": i, "content": r} for i, r in results.items()
        ]
        return [user(blocks)]
    if style == "openai":
        return [{"role": "tool", "tool_call_id": i, "content": r} for i, r in results.items()]
    return [{"type": "function_call_output", "call_id": i, "output": r} for i, r in results.items()]


def read(style, name, result=None, thought=""):
    call = Call("read", {"path": name}, f"id_{name}")
    return [*asking(style, [call], thought), *answering(style, {call.id: result or log(name)})]


def history(style, calls, task="Find the slow worker."):
    return [user(task), *(m for at in range(calls) for m in read(style, f"log_{at}"))]


def ask(model, style, messages, system=None):
    """The SDK's response, the messages to append for it, and the ids of its calls."""
    common = {"model": "scripted", "tools": TOOLS[style]}
    if style == "openai":
        reply = model.client.chat.completions.create(messages=messages, **common)
        message = reply.choices[0].message
        return reply, [message], [call.id for call in message.tool_calls or ()]
    if style == "responses":
        reply = model.client.responses.create(input=messages, instructions=system, **common)
        return reply, reply.output, [i.call_id for i in reply.output if i.type == "function_call"]
    apart = {"system": system} if system else {}
    reply = model.client.messages.create(messages=messages, max_tokens=99, **common, **apart)
    return reply, [said(reply.content)], [b.id for b in reply.content if b.type == "tool_use"]


def run(memory, model, style, messages, turns, budget, system=lambda: None, **options):
    """So many turns of the README's loop."""
    model.client = model.anthropic() if style == "anthropic" else model.openai()
    for _ in range(turns):
        prompt = system()
        sent = memory.fit(
            messages, budget, style=style, tools=TOOLS[style], system=prompt, **options
        )
        reply, new, ids = ask(model, style, sent, prompt)
        memory.record_reply(reply)
        messages += new
        messages += answering(style, {id: log(id) for id in ids}) if ids else [user("Go on.")]


def reading(body):
    return ["Next.", Call("read", {"path": f"logs/{len(json.dumps(body))}.txt"})]
