import json
import os
import subprocess
import sys

import pytest

from memcli import ActionStep, Memory, TaskStep
from tests.paths import SAMPLES

BUDGET = 3000
SOURCE = "".join(
    f"def compute_total_{n}(order):\n    subtotal_{n} = order.price * order.quantity\n"
    f"    return round(subtotal_{n}, ndigits={n})\n\n"
    for n in range(12)
)


def work(memory, calls):
    for n in range(calls):
        memory.add(ActionStep("run", {"command": "uptime"}, observation="all is well. " * (60 + n)))


def digest(memory):
    return "\n".join(part.text for part in memory.context(BUDGET).parts)


@pytest.fixture
def memory():
    with Memory(":memory:") as memory:
        memory.add(TaskStep("Fix the totals"))
        memory.add(ActionStep("bash", {"command": "cat shop/totals.py"}, observation=SOURCE))
        yield memory


def test_kept_lines_stand_under_their_call_with_their_indentation(memory):
    work(memory, 12)
    block = digest(memory).partition("[TR-1] ")[2].partition("\n[")[0]
    assert block.startswith("bash cat shop/totals.py")
    assert (
        "\tdef compute_total_3(order):\n\t    subtotal_3 = order.price * order.quantity\n" in block
    )


PATCH = "*** Begin Patch\n*** Update File: shop/totals.py\n@@\n-{}\n+    return 0\n*** End Patch"
OLD = "    return round(subtotal_3, ndigits=3)"


@pytest.mark.parametrize(
    "args",
    [
        {"file_path": "/srv/shop/totals.py", "old_string": OLD, "new_string": "    return 0"},
        {"path": "shop/totals.py", "old_str": "ndigits=3", "new_str": "ndigits=9"},
        {"input": PATCH.format(OLD)},
    ],
)
def test_an_edited_line_goes_and_its_neighbours_stay(memory, args):
    memory.add(ActionStep("edit", args, observation="done"))
    work(memory, 12)
    assert OLD not in digest(memory)
    assert "order.quantity\n… (edited)\n" in digest(memory)


@pytest.mark.parametrize(
    "args",
    [{"path": "shop/totals.py", "content": "pass"}, {"command": "echo pass > shop/totals.py"}],
)
def test_an_overwritten_file_goes_at_once(memory, args):
    work(memory, 12)
    assert OLD in digest(memory)
    memory.add(ActionStep("write", args, observation="done"))
    assert OLD not in digest(memory)


def test_a_change_that_is_not_spelled_out_casts_doubt(memory):
    memory.add(ActionStep("bash", {"command": "sed -i s/a/b/ shop/totals.py"}, observation=""))
    work(memory, 12)
    assert "(stale?)" in digest(memory)


def test_between_compactions_a_context_only_grows(memory):
    work(memory, 12)
    grown = 0
    for _ in range(10):
        before = memory.context(BUDGET).to_messages()
        work(memory, 1)
        grown += memory.context(BUDGET).to_messages()[: len(before)] == before
    assert grown >= 5


def test_a_context_does_not_depend_on_the_process():
    def context(seed):
        command = [sys.executable, "-m", "memcli", "context", "--messages", "openai"]
        env = os.environ | {"PYTHONHASHSEED": seed}
        return json.loads(subprocess.check_output(command, env=env, stderr=subprocess.DEVNULL))

    replay = [sys.executable, "-m", "memcli", "replay", SAMPLES / "refactor.jsonl", "--json"]
    subprocess.check_output(replay)
    assert context("1") == context("2")
