"""No file is taken for another format, and one that looks misread says so."""

import json
from itertools import islice

import pytest

from memcli.errors import TraceError
from memcli.traces import FORMAT_NAMES, Reading, claimants, read_records, read_trace
from tests.paths import CASES, SHARED, manifest
from tests.traces.helpers import JSON_SAMPLES, SAMPLES, read

MORE = SHARED / "more-traces" / "manifest.json"
FILES = [
    *((SAMPLES[name], name) for name in JSON_SAMPLES),
    *((SHARED / "traces" / each["file"], each["format"]) for each in manifest()),
    *(
        (MORE.parent / each["file"], each["format"])
        for each in (json.loads(MORE.read_text()) if MORE.exists() else ())
    ),
    (CASES / "both-directions.jsonl", "memcli"),
]


@pytest.mark.parametrize(("path", "format"), FILES, ids=[str(path)[-40:] for path, _ in FILES])
def test_a_file_is_claimed_by_its_own_reader_alone_and_raises_no_doubt(path, format):
    for size in (20, 2000):
        head = list(islice(read_records(path, Reading(path.name)), size))
        assert [each.name for each in claimants(head)] == [format]
    assert read_trace(path, strict=True).format == format


def user(content):
    return {"role": "user", "content": content}


def called(id):
    return {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": "ls"}]}


ELSEWHERE = {"type": "tool_result", "tool_use_id": "a", "payload": "twelve"}
MISREAD = {
    "none of its calls has a result": [user("Go"), called("a"), user("Result: 12"), called("b")],
    "1 content block that memcli does not understand ('tool_result')": [
        *(user("Go"), called("a"), user([ELSEWHERE])),
    ],
    "2 content blocks that memcli does not understand ('invoke', 'hologram')": [
        user("Go"),
        {"role": "assistant", "content": [{"invoke": {"name": "ls"}}]},
        user([{"type": "text", "text": "See"}, {"type": "hologram", "id": 1}]),
    ],
    "the user's words are raw JSON in 1 of 1 message": [user({"parts": ["Go"]})],
}


@pytest.mark.parametrize("cause", MISREAD)
def test_what_looks_misread_gets_a_notice_and_strict_refuses_it(cli, db, tmp_path, cause):
    (path := tmp_path / "run.json").write_text(json.dumps(MISREAD[cause]))
    refused = cli("import", path, "--strict")
    assert (refused.status, cause in refused.err, db.exists()) == (1, True, False)
    taken = cli("import", path, "--json")
    assert cause in taken.err and cause in taken.json["notices"][0]


@pytest.mark.parametrize(
    "messages",
    [
        [user("Go"), called("a")],
        [user("Go"), called("a"), user([{"type": "tool_result", "tool_use_id": "a"}]), user("Ok")],
        [user('{"order": 7}')],
        [user("Why is this refused?"), user('{"role": "tool"}'), user("Thanks")],
    ],
)
def test_ordinary_oddities_raise_no_doubt(messages):
    assert read(messages, strict=True).notices == []


def test_an_unknown_file_gets_the_formats_and_lines_that_memcli_does_read():
    with pytest.raises(TraceError) as raised:
        read([{"weather": "fine"}])
    text = str(raised.value)
    assert [name for name in FORMAT_NAMES if name not in text] == []
    examples = text.partition("such as ")[2].rpartition(": see")[0].split(" or ")
    assert [step.kind for step in read("\n".join(examples)).runs[0].entries] == ["task", "call"]
