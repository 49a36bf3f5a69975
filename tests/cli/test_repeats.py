"""`repeats`, `links` and the graph export."""

import json

import networkx

from tests.paths import CASES


def call(tool, output, **args):
    return {"type": "call", "tool": tool, "args": args, "output": output}


def add(cli, *lines):
    assert cli("add", stdin="\n".join(map(json.dumps, lines))).status == 0


def causes(cli, *options):
    return [(r["id"], r["of"], r["cause"]) for r in cli("repeats", "--json", *options).json]


def test_each_repeat_has_its_cause_and_only_two_causes_are_waste(cli):
    cli("replay", CASES / "repeats.jsonl")
    assert causes(cli) == [
        ("TR-2", "TR-1", "redundant"),
        ("TR-4", "TR-3", "retry"),
        ("TR-6", "TR-2", "changed"),
        ("TR-8", "TR-7", "polling"),
        ("TR-10", "TR-9", "forgotten"),
    ]
    first, *_, last = cli("repeats", "--json").json
    assert f" {first['tokens'] + last['tokens']} tokens." in cli("repeats").out
    cli("replay", CASES / "devops.json")
    assert causes(cli) == [("TR-4", "TR-2", "retry")]
    assert len(causes(cli, "--all")) == 6


def test_a_budget_turns_a_redundant_read_into_a_forgotten_one(cli):
    add(cli, *(call("read_file", f"{name} word " * 200, path=name) for name in "abcdea"))
    assert causes(cli) == [("TR-6", "TR-1", "redundant")]
    assert causes(cli, "--budget", "1k", "--policy", "trim") == [("TR-6", "TR-1", "forgotten")]
    assert causes(cli, "--volatile", "read_file") == [("TR-6", "TR-1", "polling")]
    assert cli("repeats", "--volatile", "read_file=soon").status == 2


def test_varying_headers_and_declared_readers_change_nothing(cli):
    runs = [call("exec_command", f"Wall time: {n} seconds\nOutput:\nx", cmd="ls") for n in (1, 2)]
    add(cli, runs[0], call("peek", "y"), runs[1])
    assert causes(cli) == [("TR-3", "TR-1", "recheck")]
    assert causes(cli, "--read-only", "peek") == [("TR-3", "TR-1", "redundant")]


def test_a_run_of_repeats_is_one_loop_with_its_cost(cli, tmp_path):
    cli("replay", CASES / "recorded/loop.jsonl")
    found = cli("repeats", "--json").json
    assert [(each["cause"], each["loop"]) for each in found] == [("redundant", "TR-3")] * 6
    cost = sum(each["tokens"] for each in found)
    rows = [line.split() for line in cli("repeats").out.split("\n\n")[0].splitlines()[1:]]
    assert rows[0] == ["TR-3", "to", "TR-8", "loop", str(cost), "6", "redundant"]
    assert [row[1:4] for row in rows[1:]] == [["3", "times", "TR-1"], ["3", "times", "TR-2"]]
    cli("report", "--output", tmp_path / "report.html")
    assert "TR-3 to TR-8" in (tmp_path / "report.html").read_text()


def test_links_show_use_staleness_and_repeats(cli):
    read = call("read_file", "bucket = logs-eu-7731-cold", path="a.ini")
    write = call("write_file", "ok", path="a.ini", content="")
    add(cli, read, call("get_bucket", "found", name="logs-eu-7731-cold"), write, read)
    assert [(each["relation"], each["id"]) for each in cli("links", 1, "--json").json["links"]] == [
        ("fed", "TR-2"),
        ("made stale by", "TR-3"),
        ("repeated by", "TR-4"),
    ]
    assert "repeat of TR-1 (recheck)" in cli("links", 4).out
    assert "└─ used TR-1 (logs-eu-7731-cold)" in cli("links", 2).out
    assert cli("links", 9).status == 1


def test_the_graph_is_valid_whatever_the_text_and_can_be_redacted(cli):
    key = "AKIA" + "Q7ZP4XW2M9RT5KD3"
    add(cli, call("run", f"<a>&]]>\0\x1b\ud800\uffff失败 {key}"), call("login", "ok", key=key))
    graph = networkx.parse_graphml(cli("export", "--format", "graphml", "--no-redact").out)
    assert graph.nodes["TR-1"]["result"].startswith("<a>&]]>\\x00\\x1b")
    assert graph.nodes["TR-1"]["result"].endswith(f"失败 {key}")
    assert list(graph.edges(data="detail")) == [("TR-2", "TR-1", key)]
    masked = cli("export", "--format", "graphml").out
    assert key not in masked
    assert list(networkx.parse_graphml(masked).edges(data="label")) == [("TR-2", "TR-1", "uses")]
