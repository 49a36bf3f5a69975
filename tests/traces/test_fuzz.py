"""Whatever the bytes, reading gives steps or a `MemcliError`, and commands can use those steps.

MEMCLI_FUZZ_ROUNDS and MEMCLI_FUZZ_SEED make a longer run, or another.
"""

import copy
import io
import json
import os
import random
from contextlib import suppress

import pytest

from memcli.calls import scripts, shell
from memcli.calls.describe import describe
from memcli.calls.effects import ParsedCall
from memcli.errors import MemcliError
from memcli.log.events import steps_in
from memcli.steps import ActionStep
from memcli.store.codec import encode
from memcli.traces import FORMAT_NAMES, Reading, read_records
from memcli.traces.source import zipfile
from tests.traces.helpers import JSON_SAMPLES, PACKINGS, SAMPLES, as_lines, read, values_of
from tests.traces.test_inspect import HEADER, MEMBER, SAMPLE, zipped

SEED = os.environ.get("MEMCLI_FUZZ_SEED", "")
ROUNDS = int(os.environ.get("MEMCLI_FUZZ_ROUNDS", "100"))
ODD_VALUES = [None, True, 0, -1, 1e400, 10**30, "", "x", "\ud800", "{", [], [[]], [7], {}, [{}]]
ODD_VALUES += [
    1.5,
    float("nan"),
    2**63,
    "\0",
    "9" * 5000,
    [None],
    {"type": "text"},
    {"status": [1]},
]
ODD_BYTES = [b"", b"\n", b'"', b"{", b"}", b"[", b"]", b",", b"\\", b"\0", b"\xff", b"\x1b[0m"]
JSON_PIECES = [
    *ODD_BYTES,
    b'{"a":',
    b'{"a":1}',
    b"\n{",
    b"\n  ",
    b"\r",
    b"null",
    b"data: ",
    b"9" * 5000,
]
SHELL_PIECES = [
    *("cat", "sed -n", "1,5p", "0p", "head", "-3", "tail", "cd", "git", "log", "sh", "-c", "xargs"),
    *("nl -ba", "a.py", "/", "..", "EOF", ";", "|", "||", "&&", "&", "(", ")", "<", "<<", "<<-"),
    *(">", ">>", "2>", "2>&1", "2>/dev/null", "$", "`", "'", '"', "''", "\\", "#", "*", "²", "٣"),
    *("\n", "\t", "\0", "\ud800", "\xa0", "9" * 5000, "sh -c '", "<<EOF\n", "cd a &&"),
    *("await tools.exec_command(", "tools.", "{cmd:", "}", "[", ",", "\\u", "\\u{", "/*", "${"),
]
COMMANDS = [
    ["show", "--full"],
    ["history"],
    ["search", "the"],
    ["usage"],
    ["compactions"],
    ["brief"],
    ["repeats"],
    ["context", "--budget", "400"],
    ["export"],
    ["export", "--format", "otlp"],
    ["export", "--format", "openai"],
]


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def survives(data, chance):
    named = chance.choice(FORMAT_NAMES) if chance.random() < 0.2 else None
    with suppress(MemcliError):
        for run in read(data, format=named, growing=chance.random() < 0.2).runs:
            assert run.entries
            assert all(isinstance(step.text, str) for step in steps_in(run.entries))
            assert all(map(encode, run.entries))


def with_odd_values(values, chance):
    """A sample in which a few values are gone, doubled, odd, or those of some other place."""
    everywhere = list(places(values))
    for holder, key in chance.sample(everywhere, chance.randint(1, 4)):
        other, other_key = chance.choice(everywhere)
        how = chance.random()
        with suppress(LookupError):  # An earlier change took it away.
            if how < 0.15:
                del holder[key]
            elif how < 0.3 and isinstance(holder, list):
                holder.insert(chance.randrange(len(holder) + 1), copy.deepcopy(holder[key]))
            else:
                odd = other[other_key] if how < 0.5 else chance.choice(ODD_VALUES)
                holder[key] = copy.deepcopy(odd)
    return values


def damaged(whole, chance):
    data = bytearray(whole)
    for _ in range(chance.randint(1, 4)):
        start = chance.randrange(len(data) + 1)
        if chance.random() < 0.5:
            data[start : start + 1] = chance.randbytes(1)
        else:
            data[start : start + chance.choice([0, 1, 30])] = chance.choice(ODD_BYTES)
    return bytes(data)


def rounds(name, count=ROUNDS):
    """A source of chance for each round, so that one can be run again by itself."""
    return (random.Random(f"{SEED} {name} {number}") for number in range(count))


def test_every_format_has_a_sample_to_damage():
    assert {*SAMPLES, "memcli"} == {*FORMAT_NAMES}


@pytest.mark.parametrize("name", JSON_SAMPLES)
def test_values_of_the_wrong_type_raise_nothing_else(name):
    for chance in rounds(name):
        survives(with_odd_values(values_of(name), chance), chance)


def test_an_export_with_values_of_the_wrong_type_raises_nothing_else(cli):
    for name in ("claude_code", "a2a"):
        cli("replay", SAMPLES[name])
        cli("compress", "TR-1")
        lines = cli("export").out.splitlines()
        assert len(lines) > 2
        for chance in rounds(name):
            survives(with_odd_values([*map(json.loads, lines)], chance), chance)


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_bytes_raise_nothing_else(name):
    for chance in rounds(name):
        survives(damaged(SAMPLES[name].read_bytes(), chance), chance)


@pytest.mark.parametrize("packing", [*PACKINGS, "STORED", "DEFLATED", "ZSTANDARD"])
def test_damaged_packed_files_and_archives_raise_nothing_else(packing):
    if packing in PACKINGS:
        whole = PACKINGS[packing](SAMPLES["claude_code"].read_bytes())
    else:
        members = {"header.json": HEADER, MEMBER: json.dumps(SAMPLE)}
        whole = zipped(members, getattr(zipfile, f"ZIP_{packing}"))
    assert read(whole).runs
    for chance in rounds(packing):
        survives(damaged(whole, chance), chance)
        survives(whole[:-200] + damaged(whole[-200:], chance), chance)  # A zip's index is last.


def test_the_splitter_gives_records_in_order_or_says_which_lines_it_skipped():
    for chance in rounds("splitter", ROUNDS * 20):
        data = b"".join(chance.choices(JSON_PIECES, k=chance.randint(1, 25)))
        reading = Reading("fuzz", growing=chance.random() < 0.2)
        with suppress(MemcliError):
            lines = [record.line for record in read_records(io.BytesIO(data), reading)]
            assert lines == sorted(lines)
            lines += (skipped.line for skipped in reading.skipped)
            assert all(1 <= line <= len(data.splitlines()) for line in lines)


def test_any_command_line_or_script_can_be_parsed():
    for chance in rounds("shell", ROUNDS * 20):
        pieces = chance.choices(SHELL_PIECES, k=chance.randint(1, 9))
        line = "".join(piece + chance.choice(["", " ", " "]) for piece in pieces)
        assert shell.parse(line).access in ("read", "poll", "write")
        assert all(map(any, shell.parse(line).likely_stages))
        shell.simple_words(line), shell.abridged(line), shell.asks_after(line), scripts.parse(line)
        for call in (ActionStep("Bash", {"command": line}), ActionStep("exec", {"input": line})):
            ParsedCall(call).likely, describe(call)


@pytest.mark.parametrize("name", JSON_SAMPLES)
def test_what_is_imported_of_odd_values_can_be_used_by_commands(name, cli, tmp_path):
    for number, chance in enumerate(rounds(f"{name} commands", max(ROUNDS // 100, 1))):
        path = tmp_path / f"{number}.jsonl"
        path.write_text(as_lines(with_odd_values(values_of(name), chance)))
        if cli("replay", path).status == 0:
            for command in chance.sample(COMMANDS, 4):
                done = cli(*command)
                assert done.status == 0 or "budget" in done.err, (command, done.err)
