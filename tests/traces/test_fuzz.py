"""Whatever the bytes, reading gives steps or a `MemcliError`."""

import os
import random
from contextlib import suppress

import pytest

from memcli.errors import MemcliError
from memcli.log.events import steps_in
from memcli.traces import FORMAT_NAMES
from tests.traces.helpers import JSON_SAMPLES, SAMPLES, read, values_of

ROUNDS = int(os.environ.get("MEMCLI_FUZZ_ROUNDS", "150"))
ODD_VALUES = [None, True, 0, -1, 1e400, 10**30, "", "x", "\ud800", "{", [], [[]], [7], {}, [{}]]
ODD_BYTES = [b"", b"\n", b'"', b"{", b"}", b"[", b"]", b",", b"\\", b"\0", b"\xff", b"\x1b[0m"]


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


@pytest.mark.parametrize("name", JSON_SAMPLES)
def test_values_of_the_wrong_type_raise_nothing_else(name):
    chance = random.Random(name)
    for _ in range(ROUNDS):
        values = values_of(name)
        for holder, key in chance.sample(list(places(values)), chance.randint(1, 4)):
            if isinstance(holder, dict) and chance.random() < 0.2:
                del holder[key]
            else:
                holder[key] = chance.choice([*ODD_VALUES, {"type": "text"}, {"status": [1]}])
        survives(values, chance)


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_bytes_raise_nothing_else(name):
    chance = random.Random(name)
    for _ in range(ROUNDS):
        data = bytearray(SAMPLES[name].read_bytes())
        for _ in range(chance.randint(1, 4)):
            start = chance.randrange(len(data) + 1)
            data[start : start + chance.choice([0, 1, 30])] = chance.choice(ODD_BYTES)
        survives(bytes(data), chance)
