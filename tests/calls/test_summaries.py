import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memcli import ActionStep, DelegationStep
from memcli.calls.describe import describe, summarize

ARN = "arn:aws:iam::111122223333:role/service-role/billing-export-nightly-runner"
ROLE = json.dumps({"Role": {"RoleName": "billing-export", "Arn": ARN}}, indent=4)
PATCH = "*** Begin Patch\n*** Update File: a.go\n-x\n+y\n*** Add File: b.go\n+z\n*** End Patch"


def ran(output=None, error=None):
    return ActionStep("sh", {"command": "go"}, observation=output, error=error)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"command": "cd /srv && make test", "timeout": 5}, "make test"),
        ({"command": ["bash", "-lc", "ls src"]}, "ls src"),
        ({"command": "cat > a.py <<'E'\nbody\nE"}, "cat > a.py <<'E' …"),
        (
            {"file_path": "/home/me/app/src/db/a.py", "offset": 10, "limit": 5},
            "…/src/db/a.py:10-14",
        ),
        ({"command": "view", "path": "a.c", "view_range": [3, 9]}, "view a.c:3-9"),
        ({"file_path": "a.py", "content": "body"}, "a.py"),
        ({"pattern": "def main", "path": "src"}, '"def main" src'),
        ({"input": PATCH}, "a.go b.go"),
        ({"origin": "OSL", "seats": 2}, "origin=OSL seats=2"),
        ({"url": "https://example.org/a/b/c/d/e/f"}, "https://example.org/a/b/c/d/e/f"),
    ],
)
def test_a_description_has_the_telling_arguments_and_no_bodies(arguments, words):
    assert describe(ActionStep("tool", arguments)) == f"tool {words}"


def test_a_delegation_names_peer_request_and_state():
    assert summarize(DelegationStep("Snow in Oslo?", "met")) == "ask met Snow in Oslo?: submitted"


@pytest.mark.parametrize("padding", range(0, 140, 7))
def test_a_value_is_never_cut(padding):
    text = f"{'a ' * (padding // 2)}{ARN} and then {'more ' * 40}"
    assert ARN in summarize(ran(text))
    described = describe(ActionStep("sh", {"command": text}))
    assert ARN in described or "arn" not in described


@pytest.mark.parametrize(
    ("output", "outcome"),
    [
        ("", "no output"),
        (ROLE, f"ok (Arn: {ARN}, RoleName: billing-export)"),
        (json.dumps([{"id": f"u{n}"} for n in range(20)]), "20 items (id: u0 u1 u2 u3 u4 u5)"),
        ("Chunk ID: 1a\nWall time: 0.1 seconds\nProcess exited with code 0\nOutput:\nhi\n", "hi"),
        ("<returncode>2</returncode>\n<output>\nno rule</output>", "exit 2, no rule"),
        (
            "--- a/x.py\n+++ b/x.py\n@@ -1 +1 @@\n-a\n" + "+b\n" * 50,
            "diff of 1 file, +50 -1 (x.py)",
        ),
        ("class Cart:\n    def total(self):\n" + "        pass\n" * 20, "22 lines (Cart, total)"),
        ("a.py:1:import os\nb.py:7:import os\n" * 9, "18 lines of matches (a.py, b.py)"),
        ("src/a.py\nsrc/b.py\n" * 9, "18 lines listed (src/a.py, src/b.py)"),
        (
            "it runs\n" * 9000
            + "KeyError: 'id'\n"
            + "it runs\n" * 9000
            + "== 1 failed, 8 passed ==",
            "18,002 lines; KeyError: 'id' … 1 failed, 8 passed",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_the_outcome_follows_the_shape_of_the_result(output, outcome):
    assert summarize(ran(output)) == f"sh go: {outcome}"


def test_a_failure_says_so():
    assert summarize(ran(error="no backend")) == "sh go: failed, no backend"


def test_a_models_summary_replaces_the_outcome_and_the_values_stay():
    assert summarize(ran(ROLE), "Found\nit.").startswith(f"sh go: Found it. (Arn: {ARN}")


json_values = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)
keys = st.sampled_from(
    ["command", "path", "pattern", "offset", "limit", "view_range", "input", "x"]
)


@given(st.dictionaries(keys, json_values), st.text() | json_values.map(json.dumps))
def test_any_call_makes_one_short_line(arguments, output):
    line = summarize(ActionStep("tool", arguments, observation=output))
    assert len(line.splitlines()) == 1
    assert len(line) < 800


@pytest.mark.parametrize("piece", [" ", "a", "[", "a/", "\n", "error: x\n"])
def test_a_huge_call_makes_a_short_line(piece):
    text = piece * 1_000_000
    assert len(summarize(ActionStep("sh", {"command": text}, observation=text))) < 400
