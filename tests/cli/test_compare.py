import json
import os
import re
import sys
import threading

import pytest

from memcli import Memory
from memcli.cli import scoring


def setting(file, row):
    return f"limit_{file}_{row} = load_setting('{file}', {row})"


def five_files(tmp_path, *, edits=True, more=()):
    """An agent that cycles through five files of about 900 tokens. 4,200 is room for four."""
    lines = [{"type": "task", "content": "Tune the limits"}, *more]
    for turn in range(40):
        file = "abcde"[turn % 5]
        if edits and turn >= 5:
            args = {"path": file, "old_string": setting(file, turn)}
            lines.append({"type": "call", "tool": "edit", "args": args, "error": "read-only"})
        content = "\n".join(setting(file, row) for row in range(64))
        lines.append({"type": "call", "tool": "read", "args": {"path": file}, "output": content})
    path = tmp_path / "cycle.jsonl"
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


@pytest.mark.parametrize(("edits", "figure"), [(True, "forced_repeats"), (False, "rereads")])
def test_five_files_with_room_for_four_show_repeats_and_a_budget_that_ends_them(
    cli, tmp_path, edits, figure
):
    command = "compare", five_files(tmp_path, edits=edits), "--policy", "trim", "--budget"
    ample = re.search(r"A budget of (\d+)k ends the repeats", cli(*command, "4200").out)[1]
    tight, _, roomy, _ = cli(*command, f"4200,{ample}k", "--json").json
    assert (tight[figure], roomy[figure]) == (35, 0)
    assert int(ample) <= 8


def test_a_file_is_not_stored_and_scores_as_its_session_does(cli, db, tmp_path):
    path, options = five_files(tmp_path), ("--budget", "4200", "--json")
    from_file = cli("compare", path, *options).json
    assert not db.exists()
    assert [row["policy"] for row in from_file] == [
        "trim",
        "mask",
        "window",
        "adaptive",
        "as it ran",
    ]
    cli("replay", path)
    assert cli("compare", *options).json == cli("compare", "cycle", *options).json == from_file


def test_the_advice_ends_with_code_that_runs_the_policy(cli, tmp_path):
    cli("replay", five_files(tmp_path))
    out = cli("compare", "--budget", "4200", "--policy", "keep_last_n_steps:3").out
    code = re.fullmatch(r"  (memory\.fit.*)", out.splitlines()[-1])[1]
    messages = [{"role": ("user", "assistant")[n % 2], "content": f"No. {n}"} for n in range(21)]
    expected = Memory(":memory:").fit(messages, budget=4200, policy="keep_last_n_steps:3")
    assert eval(code, {"memory": Memory(":memory:"), "messages": messages}) == expected != messages
    assert "memory.fit" not in cli("compare", "sample:devops").out


def test_the_saving_is_set_against_the_session_as_it_ran(cli, tmp_path):
    command = "compare", five_files(tmp_path), "--budget", "4200"
    rows = {row["policy"]: row for row in cli(*command, "--json").json}
    ran, window = rows["as it ran"], rows["window"]
    change = round(100 * (window["cost"] / ran["cost"] - 1))
    assert (
        f"At 4,200, window costs {abs(change)}% {'less' if change < 0 else 'more'} than the session"
        f" as it ran, with {window['forced_repeats']} more forced repeats; to adopt it"
    ) in " ".join(cli(*command, "--policy", "window").out.split())
    assert (ran["forced_repeats"], ran["user_messages"]) == (0, {"kept": 1, "of": 1})


def test_the_policy_that_ends_the_repeats_is_the_one_recommended(cli):
    out = cli("compare", "sample:refactor", "--budget", "8k,32k").out
    winner = re.search(r"At 32k: use (\w+)", out)[1]
    assert f"A budget of 32k ends the repeats, under {winner}." in out


def test_the_sample_gets_a_table_and_a_recommendation_within_80_columns(cli):
    out = cli("compare", "sample:refactor", "--budget", "8k", "--misses").out
    assert max(map(len, out.split("\n"))) <= 80
    for expected in ("█", "At 8k: use ", "This is a proxy", "trim at 8k lacked:\n  TR-"):
        assert expected in out


def test_a_short_trace_gets_no_recommendation(cli):
    out = cli("compare", "sample:devops").out
    assert "too short to tell" in out
    assert ": use " not in out


def test_a_policy_that_does_not_fit_is_reported_beside_the_others(cli, tmp_path):
    options = "--budget", "4200", "--policy", "no_pruning", "--policy", "trim"
    unfit, trim, _ = cli("compare", five_files(tmp_path), *options, "--json").json
    assert (unfit["forced_repeats"], trim["error"]) == (None, None)
    assert "no_pruning does not fit" in cli("compare", five_files(tmp_path), *options).out


def test_the_agents_own_context_joins_in_and_is_said_to_be_cut(cli, tmp_path):
    path = five_files(tmp_path, more=[{"type": "compaction", "content": "Nothing yet"}])
    assert "cut to the budget at 4,200" in " ".join(
        cli("compare", path, "--budget", 4200).out.split()
    )


def test_cost_follows_the_cache_price(cli, tmp_path):
    prices = "--cache-price", "0.5", "--cache-write-price", "1.1"
    options = "--budget", "8k", "--policy", "window", *prices, "--json"
    row, ran = cli("compare", five_files(tmp_path), *options).json
    assert (row["policy"], ran["policy"]) == ("window", "as it ran")
    cached, sent = row["cached_share"], row["tokens_sent"]
    assert 0.5 < cached < 1
    assert row["cost"] == pytest.approx(sent * (cached * 0.5 + (1 - cached) * 1.1), abs=1)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--budget", "lots"], 2),
        (["--budget", "none"], 2),
        (["--policy", "nope"], 2),
        (["--cache-price", "nan"], 2),
        (["--cache-write-price", "0.5"], 2),
        (["missing.jsonl"], 1),
        (["."], 1),
    ],
)
def test_bad_input_gets_a_message(cli, arguments, status):
    outcome = cli("compare", *arguments)
    assert (outcome.status, outcome.out) == (status, "")
    assert outcome.err


def test_a_users_policy_is_found_in_the_working_folder(cli, tmp_path, monkeypatch):
    (tmp_path / "my_contender.py").write_text("def newest(steps):\n    return steps[-2:]\n")
    monkeypatch.chdir(tmp_path)
    options = "--budget", "4200", "--policy", "my_contender:newest", "--json"
    score, _ = cli("compare", five_files(tmp_path), *options).json
    assert "newest" in score["policy"] and score["forced_repeats"] > 0
    advice = cli("compare", five_files(tmp_path), *options[:-1]).out
    assert 'policy="my_contender:newest"' in advice


def test_a_file_in_any_format_scores_as_the_session_imported_from_it(cli, tmp_path):
    cli("replay", "sample:refactor")
    cli("export", "--format", "openai", "-o", path := tmp_path / "messages.json")
    cli("import", path)
    scores = [cli("compare", each, "--budget", "8k", "--json").json for each in (path, "messages")]
    assert scores[0] == scores[1]
    assert scores[0][0]["judged"] > 0


def test_other_processes_give_the_same_scores_and_a_users_policy_stays_in_this_one(
    cli, tmp_path, monkeypatch
):
    source = "seen = []\ndef newest(steps):\n    seen.append(steps)\n    return steps[-2:]\n"
    (tmp_path / "my_watcher.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    policies = "my_watcher:newest", "episodic:2,3", "no_pruning", "adaptive"
    command = "compare", five_files(tmp_path), "sample:devops", "--budget", "2k,4k", "--misses"
    command += (*(f"--policy={each}" for each in policies), "--json")
    alone = cli(*command).json
    sys.modules["my_watcher"].seen.clear()
    monkeypatch.setattr(scoring, "MIN_PARALLEL_CONTEXTS", 0)
    monkeypatch.setattr(scoring, "cores", lambda: 2)
    monkeypatch.setattr(threading, "active_count", lambda: 2)  # So that everything is pickled.
    before = os.times().children_user
    assert cli(*command).json == alone
    assert os.times().children_user > before
    assert sys.modules["my_watcher"].seen
