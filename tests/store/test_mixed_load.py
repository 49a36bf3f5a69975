"""Writers, an import, search, `forget` and an idle REPL on one file, with kills and a full disk."""

import random
import resource
import subprocess
import sys

from memcli import ActionStep, Memory
from tests.programs import MEMCLI, call_line, memcli_process, terminal, write_trace

WRITER = """
import itertools, sys, time
from memcli import ActionStep, Memory
memory = Memory(session="live")
for n in itertools.count():
    step = memory.add(ActionStep("run", {"by": sys.argv[1], "n": n}, observation="word " * 400))
    print(step.id, n, flush=True)
    time.sleep(0.005)
"""


def test_nothing_acknowledged_is_lost(cli, db, tmp_path):
    chance, acknowledged, total = random.Random(8), {}, 6000
    trace = write_trace(
        tmp_path / "big.jsonl", (call_line(n, f"line {n} " * 30) for n in range(total))
    )
    with Memory(db, "scratch") as memory:
        memory.add_all(ActionStep("run", observation="scratch word") for _ in range(5))
    repl = terminal("-s", "live")
    repl.expect_exact("memcli>")

    def start_writer(name, **options):
        command = [sys.executable, "-c", WRITER, name]
        return name, subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
        )

    def collect(name, lines):
        acknowledged.update(
            {line.split()[0]: {"by": name, "n": int(line.split()[1])} for line in lines}
        )

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    for turn in range(1, 4):
        writers = [start_writer(f"{turn}-{n}") for n in range(2)]
        starved = start_writer(f"{turn}-full", preexec_fn=fill_disk)
        importing = subprocess.Popen([*MEMCLI, "import", trace], stdout=subprocess.DEVNULL)
        for name, writer in writers:
            lines = [writer.stdout.readline() for _ in range(chance.randint(20, 60))]
            assert all(lines), writer.stderr.read()
            collect(name, lines)
        assert memcli_process("search", "word", "--all").returncode == 0
        importing.kill()
        assert cli("forget", turn, "-s", "scratch", "--yes").status == 0
        output, complaint = starved[1].communicate(timeout=60)
        collect(starved[0], output.splitlines())
        assert "disk may be full" in complaint
        for name, writer in writers:
            assert writer.poll() is None, writer.stderr.read()
            writer.kill()
            with writer:  # `communicate` would pass over what `readline` has buffered.
                collect(name, writer.stdout.read().split("\n")[:-1])
        importing.wait()

    with Memory(db, "live") as memory:
        stored = {step.id: step.tool_args for step in memory.steps()}
    assert acknowledged.items() <= stored.items()
    assert cli("import", trace, "--json").json["sessions"][0]["calls"] == total
    assert [task["id"] for task in cli("history", "-s", "scratch", "--json").json] == [
        "TR-4",
        "TR-5",
    ]
    assert cli("doctor").status == 0
    repl.send(":add still here\r")
    repl.expect_exact(f"Recorded TR-{len(stored) + 1}")
    repl.close()
