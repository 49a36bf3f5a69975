"""Making traces, and looking at what was read."""

import bz2
import gzip
import io
import json
import lzma
from pathlib import Path

from xopen import xopen

from memcli.log.events import steps_in
from memcli.steps import Outgoing
from memcli.traces import read_trace

SAMPLES = {
    path.stem: path
    for path in sorted((Path(__file__).parent / "samples").iterdir())
    if path.suffix != ".md"
}
JSON_SAMPLES = [name for name in SAMPLES if name != "dashboard"]


def zstd_compress(data):
    packed = io.BytesIO()
    with xopen(packed, "wb", format="zst", threads=0) as file:
        file.write(data)
    return packed.getvalue()


PACKINGS = {"gz": gzip.compress, "zst": zstd_compress, "xz": lzma.compress, "bz2": bz2.compress}


def read(data, **options):
    """Read bytes, text, or a list of records as JSON Lines."""
    if isinstance(data, list):
        data = as_lines(data)
    return read_trace(io.BytesIO(data.encode() if isinstance(data, str) else data), **options)


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def values_of(name):
    """The top-level JSON values of a sample."""
    text = SAMPLES[name].read_text(encoding="utf-8")
    parts = text.splitlines() if SAMPLES[name].suffix == ".jsonl" else [text]
    return [json.loads(part) for part in parts]


def run_of(data, **options):
    (run,) = read(data, **options).runs
    return run


def steps(data, **options):
    return run_of(data, **options).entries


def calls(data, **options):
    return [step for step in steps(data, **options) if isinstance(step, Outgoing)]


def outline(entries):
    return [(step.kind, step.text) for step in steps_in(entries)]
