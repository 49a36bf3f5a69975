"""The list of sessions: short ids, the command that resumes one, and local times."""

import json
import random
import subprocess
import sys

import pytest

from memcli.session.catalog import SessionInfo
from memcli.session.listing import short_ids

ID = "019f36b8-7808-7b53-b256-85144c802798"
EVENING = "2026-06-11T02:30:00Z"  # 19:30 on the 10th in Los Angeles.


def transcript(cli, file, id=ID, folder="/gone", sub_agents=0):
    def line(n, **more):
        message = {"role": "user", "content": f"Prune row {n}."}
        about = {"sessionId": id, "cwd": str(folder), "timestamp": EVENING, "parentUuid": None}
        return json.dumps({"type": "user", "uuid": f"{id}{n}", "message": message} | about | more)

    others = [line(n, isSidechain=True, agentId=f"a{n}") for n in range(1, sub_agents + 1)]
    file.write_text("\n".join([line(0), *others]) + "\n")
    assert cli("import", file).status == 0


def test_a_short_id_is_the_shortest_start_that_is_one_sessions_alone():
    chance = random.Random(1)
    ids = {"0" * 6 + "".join(chance.choices("ab", k=30)) for _ in range(60)}
    every = [SessionInfo(chance.choice([id, f"rollout-{id}"]), trace_id=id) for id in sorted(ids)]
    found = short_ids(every)
    for each in every:
        short = found[each.name]
        assert [id for id in ids if id.startswith(short)] == [each.trace_id]
        assert len(short) == 8 or sum(id.startswith(short[:-1]) for id in ids) > 1


def test_copies_of_a_session_and_short_names_go_by_name():
    every = [SessionInfo(name, trace_id=ID) for name in (ID, f"{ID}-2", "shop")]
    assert short_ids(every) == {each.name: each.name for each in every}


def test_every_short_id_opens_its_session(cli, tmp_path):
    transcript(cli, tmp_path / "a-transcript-that-was-given-a-long-name.jsonl", sub_agents=11)
    names = [each["name"] for each in cli("sessions", "--json").json]
    assert len(names) == 12
    for name in names:
        short = ID[:8] + "".join(name.partition("/")[1:])
        assert cli("use", short, "--json").json["name"] == name


def test_the_list_leads_with_the_title_and_ends_with_how_to_resume(cli, tmp_path):
    transcript(cli, tmp_path / f"{ID}.jsonl", sub_agents=1)
    cli("use", ID)
    assert cli("sessions").out.splitlines() == [
        "   Title           Session    Last step   Project  Calls",
        "*  Prune row 0.    019f36b8   2026-06-11  gone         0",
        "   └ Prune row 1.  …/agent-1  2026-06-11  gone         0",
        "",
        "To resume 019f36b8:",
        f"  claude --resume {ID}",
    ]


def resumes(cli):
    return [each["resume"] for each in cli("sessions", "--json").json]


def test_a_folders_name_is_only_text_to_the_shell(cli, tmp_path):
    (folder := tmp_path / "it's $(echo a) `b`; c").mkdir()
    transcript(cli, tmp_path / "a.jsonl", folder=folder)
    script = f'claude() {{ pwd; echo "$@"; }}; {resumes(cli)[0]}'
    assert subprocess.check_output(["sh", "-c", script], text=True) == f"{folder}\n--resume {ID}\n"


@pytest.mark.parametrize("id", ["--help", "a; echo b"])
def test_an_id_that_is_not_plain_gives_no_command(cli, tmp_path, id):
    transcript(cli, tmp_path / "a.jsonl", id)
    assert resumes(cli) == [None]


def test_only_a_main_session_whose_file_is_there_can_be_resumed(cli, tmp_path):
    transcript(cli, file := tmp_path / "a.jsonl", sub_agents=1)
    assert set(resumes(cli)) == {None, f"claude --resume {ID}"}
    file.unlink()
    assert resumes(cli) == [None, None]


def test_the_list_loads_nothing_that_reads_a_session(cli, tmp_path):
    transcript(cli, tmp_path / "a.jsonl")
    command = [sys.executable, "-X", "importtime", "-m", "memcli", "sessions"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "memcli.session.listing" in loaded
    for heavy in ("session.session", "analysis", "context", "traces"):
        assert f" memcli.{heavy}" not in loaded


@pytest.mark.usefixtures("los_angeles")
def test_people_read_local_times_and_json_has_utc(cli, tmp_path):
    transcript(cli, tmp_path / "a.jsonl")
    cli("use", "a")
    assert "2026-06-10" in cli("sessions").out
    assert "2026-06-10 19:30" in cli("show").out
    assert "19:30:00" in cli("log").out
    assert "2026-06-10 19:30:00 PDT" in cli("task", "step-1").out
    cli("report", "-o", report := tmp_path / "report.html")
    assert "2026-06-10 19:30 PDT" in report.read_text()
    assert "02:30" not in report.read_text()
    assert cli("sessions", "2026-06-10", "--json").json[0]["time"] == EVENING
    assert cli("sessions", "2026-06-11", "--json").json == []


@pytest.mark.usefixtures("los_angeles")
@pytest.mark.parametrize(
    ("since", "count"),
    [("2026-06-11", 0), ("2026-06-10T19:30", 1), ("2026-06-11T00:00Z", 1), ("0001-01-01", 1)],
)
def test_a_time_that_is_typed_is_local_unless_it_has_a_zone(cli, tmp_path, since, count):
    transcript(cli, tmp_path / "a.jsonl")
    assert len(cli("sessions", "--since", since, "--json").json) == count
