"""Where tests find their inputs."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SAMPLES = ROOT / "sample_traces"
CASES = ROOT / "tests" / "cases"
SHARED = ROOT.parent / "shared"
TRACES = SHARED / "traces"

needs_shared = pytest.mark.skipif(not TRACES.is_dir(), reason="the public traces are not here")


def manifest():
    """The right counts for each public trace; empty where they are absent."""
    path = TRACES / "manifest.json"
    return json.loads(path.read_text()) if path.exists() else []
