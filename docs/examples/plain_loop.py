"""An agent loop with no framework, and its memory before and after each kind of pruning.

It needs no model: the calls are scripted. Run it with `python docs/examples/plain_loop.py`.
"""

from datetime import UTC, datetime, timedelta

from memcli import Memory, TaskStep
from memcli.integrations.plain import record_tool
from memcli.policies import (
    adaptive,
    episodic,
    keep_last_n_steps,
    mask,
    no_pruning,
    prune_old_observations,
    trim,
)

now = datetime(2026, 1, 5, 9, tzinfo=UTC)
memory = Memory(":memory:", max_size=10, max_age=timedelta(hours=1), clock=lambda: now)


@record_tool(memory, reuse=True)
def read_file(path: str) -> str:
    print(f"  reading {path}")
    return "\n".join(f"{path} request {n} took {n * 7 % 90} ms" for n in range(20))


def held(when: str) -> None:
    print(f"{when:32} {' '.join(task.id for task in memory.rolling.tasks()) or 'nothing'}")


def shown(when: str, **options) -> None:
    context = memory.context(**options)
    forms = (context.why(step.step_number)[0] for step in memory.steps())
    signs = {"whole": "W", "excerpt": "e", "compressed": "c", "dropped": "."}
    print(f"{when:32} {''.join(signs[form] for form in forms)}  {context.tokens:5} tokens")


memory.add(TaskStep("Which server is slow?"))
for server in (*range(1, 13), 12):  # The second read of the last one is answered from memory.
    read_file(f"reports/web{server}.txt")
    now += timedelta(minutes=5)

print("\nThe context: W is whole, e an excerpt, c compressed, and . dropped")
shown("no_pruning", policy=no_pruning())
for policy in (keep_last_n_steps(3), prune_old_observations(3, 40), episodic(3, 3), mask()):
    shown(policy.name.partition(":")[0], policy=policy)
for policy in (trim(), adaptive()):
    shown(f"{policy.name}, in 1,500 tokens", budget=1500, policy=policy)
memory.compress("TR-1..TR-6")
shown("after compress", policy=no_pruning())

print("\nThe rolling memory")
held("the newest 10 of 13")
now += timedelta(minutes=35)
held("35 minutes later")
memory.rolling.clear()
held("cleared")
print(f"The history still has all {len(memory.history())} tasks.")
