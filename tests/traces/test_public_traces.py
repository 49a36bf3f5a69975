"""Real traces from many producers, against counts that were made without memcli."""

import pytest

from memcli.log.events import steps_in
from memcli.steps import Outgoing
from memcli.traces import read_trace
from tests.paths import TRACES, manifest, needs_shared

pytestmark = needs_shared


@pytest.mark.parametrize("entry", manifest(), ids=lambda entry: entry["file"])
def test_a_public_trace_has_its_known_counts(entry):
    trace = read_trace(TRACES / entry["file"], strict=True)
    own = [run for run in trace.runs if run.parent_key is None]
    steps = [step for run in own for step in steps_in(run.entries)]
    calls = [step for step in steps if isinstance(step, Outgoing)]

    assert (trace.format, len(own), len(calls)) == (entry["format"], entry["runs"], entry["calls"])
    assert sum(step.kind == "compaction" for step in steps) == entry["compactions"]
    errors = [c for c in calls if c.state == "failed" or (c.state == "rejected" and c.error)]
    assert entry["errors"] in (None, len(errors))
    assert not trace.unknown
    if "nested_subagent_calls" in entry:
        nested = [step for run in trace.runs if run.parent_key for step in run.entries]
        assert sum(isinstance(step, Outgoing) for step in nested) == entry["nested_subagent_calls"]
