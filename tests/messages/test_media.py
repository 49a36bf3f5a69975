"""What images, files, ciphertext and deferred tools cost, and what `fit` drops of them."""

import base64
import io
import json
import random
import subprocess
import sys
import zipfile

import pytest
from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from memcli import Memory, TaskStep
from memcli.messages import media
from memcli.messages.content import placeholder
from memcli.messages.media import image_tokens, media_tokens
from memcli.text.tokens import TokenCounter

count = TokenCounter()
CLAUSE = "The tenant waters the ferns on the landing every second week. "


def encoded(content):
    return base64.b64encode(content).decode()


def picture(width, height, kind="PNG", padding=0):
    Image.new("RGB", (width, height)).save(file := io.BytesIO(), kind)
    return encoded(file.getvalue() + bytes(padding))


def pdf(pages, text=CLAUSE):
    def named(**fields):
        return DictionaryObject({NameObject(f"/{key}"): each for key, each in fields.items()})

    writer = PdfWriter()
    font = named(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for _ in range(pages):
        page, stream = writer.add_blank_page(612, 792), DecodedStreamObject()
        stream.set_data(f"BT /F 9 Tf 50 700 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = named(Font=named(F=font))
        page.replace_contents(stream)
    writer.write(file := io.BytesIO())
    return encoded(file.getvalue())


def image(data):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


def document(data, style="anthropic"):
    file = {"filename": "lease.pdf", "file_data": f"data:application/pdf;base64,{data}"}
    source = {"type": "base64", "media_type": "application/pdf", "data": data}
    return {
        "anthropic": {"type": "document", "title": "lease.pdf", "source": source},
        "openai": {"type": "file", "file": file},
        "responses": {"type": "input_file", **file},
    }[style]


def user(*content):
    return {"role": "user", "content": list(content)}


def exchange(turn, words=1):
    return [
        {"role": "assistant", "content": f"Answer {turn}. {CLAUSE * words}"},
        {"role": "user", "content": f"And clause {turn}?"},
    ]


def tokens(messages, **more):
    memory = Memory(":memory:")
    memory.fit(messages, **more)
    return memory.last_fit.tokens


@pytest.mark.parametrize(
    ("size", "detail", "expected"),
    [
        ((1, 1), "", 255),  # One of OpenAI's tiles.
        ((1000, 1000), "", 36 * 36),  # Claude's patches.
        ((1920, 1080), "", 69 * 39),
        ((8000, 6000), "", 4784),
        ((8000, 6000), "low", 308),
        ((3200, 3200), "original", 12_000),
    ],
)
def test_an_image_costs_what_the_dearer_provider_charges(size, detail, expected):
    assert image_tokens(*size, detail) == image_tokens(*reversed(size), detail) == expected


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP"])
def test_an_image_is_measured_in_every_shape(kind):
    url = f"data:image/{kind.lower()};base64,{(data := picture(1000, 1000, kind))}"
    blocks = [
        image(data),
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "input_image", "image_url": url},
        {"type": "image", "base64": data, "mime_type": "image/png"},
    ]
    assert set(map(media_tokens, blocks)) == {36 * 36}


def test_an_image_that_cannot_be_seen_costs_the_most_that_its_provider_charges():
    assert media_tokens({"type": "image", "source": {"type": "file", "file_id": "f"}}) == 4784
    assert media_tokens({"type": "input_image", "file_id": "f"}) == 3000


def test_a_pdf_costs_its_pages_and_its_text():
    text = media_tokens(document(pdf(50, CLAUSE * 40))) - 50 * 1600
    assert 1 <= text / (50 * count(CLAUSE * 40)) <= 1.5


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_text_file_costs_its_text(encoding):
    text = "Café: " + CLAUSE * 900
    assert 1 <= media_tokens(document(encoded(text.encode(encoding)))) / count(text) <= 1.5


def test_an_office_file_costs_its_text():
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", f"<w:p><w:t>{CLAUSE}</w:t></w:p>" * 900)
    assert 1 <= media_tokens(document(encoded(file.getvalue()))) / count(CLAUSE * 900) <= 1.5


def test_a_damaged_file_has_a_size_all_the_same():
    noise = random.Random(0)
    for make, data in [(document, pdf(3)), (image, picture(90, 90, "JPEG"))] * 100:
        content = bytearray(base64.b64decode(data))
        for _ in range(noise.randrange(12)):
            content[noise.randrange(len(content))] = noise.randrange(256)
        assert media_tokens(make(encoded(content[: noise.randrange(9, 2 * len(content))]))) > 0
    assert media_tokens(document("not base64 é")) == 1600


def test_the_parsers_load_only_when_used_and_print_nothing():
    script = f"""
import sys, memcli
memory = memcli.Memory(":memory:")
memory.fit([{{"role": "user", "content": "Hello"}}], budget=9000)
assert not {{"PIL", "pypdf"}} & sys.modules.keys()
memory.fit([{user(document(encoded(b"%PDF-1.7 cut short"), "openai"))}], budget=9000)
assert "pypdf" in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_file_is_parsed_once(monkeypatch):
    parsed, parse = [], media._pdf_tokens
    monkeypatch.setattr(media, "_pdf_tokens", lambda data: parsed.append(1) or parse(data))
    messages = [user(document(pdf(2, "Parsed once.")))]
    for turn in range(5):
        messages += exchange(turn)
        Memory(":memory:").fit(json.loads(json.dumps(messages)), budget=9000, style="anthropic")
    assert parsed == [1]


@pytest.mark.parametrize("style", ["anthropic", "openai", "responses"])
def test_a_pdf_that_does_not_fit_leaves_its_name(style):
    messages, memory = [user(document(pdf(100), style))], Memory(":memory:")
    assert memory.fit(messages, budget=200_000, style=style) == messages
    [sent] = memory.fit(messages, budget=2000, style=style)
    assert [block["text"] for block in sent["content"]] == ["[file not shown: lease.pdf]"]


def test_a_digest_names_the_files_of_the_steps_that_it_stands_for():
    call = {"type": "tool_use", "id": "t", "name": "get", "input": {}}
    rules = document(pdf(2)) | {"title": "rules.pdf"}
    messages = [user("Help me."), *exchange(0)[:1], user("Here it is.", document(pdf(3)))]
    messages.append({"role": "assistant", "content": [call]})
    messages.append(user({"type": "tool_result", "tool_use_id": "t", "content": [rules]}))
    messages += [each for turn in range(1, 40) for each in exchange(turn, 30)]
    sent = str(Memory(":memory:").fit(messages, budget=9000, style="anthropic"))
    assert "base64" not in sent
    assert "[file not shown: lease.pdf]" in sent and "[file not shown: rules.pdf]" in sent


def test_a_context_names_the_file_that_it_leaves_out():
    memory = Memory(":memory:")
    memory.add(TaskStep("Read this.", extra={"files": [document(pdf(100))]}))
    [sent] = memory.context(2000).to_messages()
    assert sent["content"] == "Read this.\n[file not shown: lease.pdf]"


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"file_url": "https://me:pw@example.com/a/b.pdf?key=secret#c/d"}, ": b.pdf"),
        ({"file_url": "https://me:pw@example.com"}, ""),
        ({"file_id": "file-7"}, ": file-7"),
        ({"filename": "a]\n[step-1] user: b"}, ": a step-1 user: b"),
        ({"filename": "a" * 999}, ": " + "a" * 80),
    ],
)
def test_a_name_is_one_short_line_without_credentials(fields, name):
    assert placeholder({"type": "input_file", **fields}) == f"[file not shown{name}]"


def run_with_unseen_file(database, restarts):
    """Whether each request has a file whose 20,000 tokens only the provider's count reveals."""
    file = {"type": "file", "file": {"file_id": "file-7"}}
    messages, memory, had = [user({"type": "text", "text": "Read."}, file)], Memory(database), []
    for turn in range(40):
        memory = Memory(database) if restarts else memory
        sent = memory.fit(messages, budget=8000)
        had.append("file_id" in str(sent))
        assert "file-7" in str(sent)
        reply, question = exchange(turn, 3)
        usage = {"prompt_tokens": memory.last_fit.tokens + 18_400 * had[-1], "completion_tokens": 9}
        memory.record_reply({"id": str(turn), "choices": [{"message": reply}], "usage": usage})
        messages += [reply, question]
    return memory, messages, had


@pytest.mark.parametrize("restarts", [False, True])
def test_a_dropped_file_stays_dropped(tmp_path, restarts):
    memory, _, had = run_with_unseen_file(tmp_path / "m.db", restarts)
    assert had == sorted(had, reverse=True)
    assert (had[0], had[-1]) == (True, False)
    assert "step-1" in memory.last_fit.shortened


@pytest.mark.parametrize("way", ["budget", "pin", "rewind"])
def test_a_dropped_file_comes_back_on_request(tmp_path, way):
    memory, messages, _ = run_with_unseen_file(tmp_path / "m.db", False)
    if way == "pin":
        memory.pin("step-1")
    messages = [messages[0], *exchange(99)] if way == "rewind" else messages
    assert "file_id" in str(memory.fit(messages, budget=50_000 if way == "budget" else 8000))


@pytest.mark.parametrize(("padding", "turns", "most"), [(3_000_000, 14, 7), (0, 110, 100)])
def test_a_request_keeps_to_the_limits_on_bytes_and_images(padding, turns, most):
    memory, shot = Memory(":memory:"), picture(20, 20, padding=padding)
    messages, sent, held, misses = [{"role": "user", "content": "Watch."}], [], [], 0
    for turn in range(turns):
        call = {"type": "tool_use", "id": f"t{turn}", "name": "look", "input": {"n": turn}}
        result = {"type": "tool_result", "tool_use_id": f"t{turn}", "content": [image(shot)]}
        messages += [{"role": "assistant", "content": [call]}, user(result)]
        before, sent = sent, memory.fit(messages, budget=150_000, style="anthropic")
        held.append(sum(each["content"][0].get("content") == [image(shot)] for each in sent[1:]))
        misses += sent[: len(before)] != before
        assert sent[-1] == messages[-1]
    assert max(held) == most
    assert 1 <= misses <= 2


def test_ciphertext_costs_nothing():
    def reply(secret):
        details = [{"type": "reasoning.encrypted", "data": secret}]
        fields = {"thought_signatures": [secret]}
        said = {"reasoning_details": details, "provider_specific_fields": fields}
        return [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hi", **said}]

    assert tokens(reply("x7Qz" * 5000)) == tokens(reply(""))


def test_a_document_of_blocks_costs_those_blocks():
    content = [{"type": "text", "text": CLAUSE * 500}, image(picture(1000, 1000))]
    block = {"type": "document", "source": {"type": "content", "content": content}}
    assert tokens([user(block)], style="anthropic") == tokens([user(*content)], style="anthropic")


def test_a_deferred_tool_counts_once_it_is_found():
    tool = {"name": "rent", "description": CLAUSE * 99, "input_schema": {}, "defer_loading": True}
    call = {"type": "tool_use", "id": "t", "name": "find", "input": {}}

    def cost(found):
        reference = {"type": "tool_reference", "tool_name": found}
        result = {"type": "tool_result", "tool_use_id": "t", "content": [reference]}
        messages = [user("Pay."), {"role": "assistant", "content": [call]}, user(result)]
        return tokens(messages, style="anthropic", tools=[tool])

    assert cost("other") < 50 < count(CLAUSE * 99) < cost("rent")


def test_of_openais_deferred_tools_only_the_descriptions_count():
    tool = {"type": "function", "name": "rent", "parameters": {"description": CLAUSE * 99}}
    group = {"type": "namespace", "name": "flat", "tools": [tool | {"defer_loading": True}]}
    messages = [{"role": "user", "content": "Pay."}]
    assert tokens(messages, style="responses", tools=[group, *group["tools"]]) < 50
    assert tokens(messages, style="responses", tools=[group, tool]) > count(CLAUSE * 99)
