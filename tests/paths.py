"""Where tests find their inputs."""

import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SAMPLES = ROOT / "sample_traces"
CASES = ROOT / "tests" / "cases"
SHARED = Path(os.environ.get("MEMCLI_TEST_DATA") or ROOT.parent / "shared").absolute()
"""The folder of other people's public data, which tests/README.md describes."""
TRACES = SHARED / "traces"

needs_shared = pytest.mark.public_data


def manifest():
    """Return the right counts for each public trace, or an empty list if they are absent."""
    path = TRACES / "manifest.json"
    return json.loads(path.read_text()) if path.exists() else []
