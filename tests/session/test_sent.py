"""The record of what `fit` sent: that it is exact, small, shown everywhere, and erased in full."""

import json
import logging
import sqlite3
from base64 import b64encode
from contextlib import closing
from copy import deepcopy
from hashlib import sha384

import pytest

from memcli import Memory
from memcli.analysis.session import SessionAnalysis
from memcli.context import digest
from memcli.errors import NotFoundError
from memcli.memory import session_of
from memcli.store import sent as record
from memcli.text.tokens import TokenCounter
from tests.providers import Call, Provider
from tests.session.styles import (
    STYLES,
    TOOLS,
    answering,
    asking,
    history,
    log,
    read,
    reading,
    run,
    said,
    user,
)
from tests.session.test_fit_properties import WORD, Caller


def recorded(memory, number, style="openai"):
    return session_of(memory).sent_request(number).messages(style)


def record_text(db):
    """All that the record holds, decompressed."""
    with closing(sqlite3.connect(db)) as sql:
        sessions = [id for (id,) in sql.execute("SELECT id FROM sessions")]
        requests = [each for id in sessions for each in record.every(sql, id)]
    return "\n".join(line.text for request in requests for line in request.lines)


def fit_each_call(db, calls, budget=3000, **options):
    with Memory(db) as memory:
        return [memory.fit(history("openai", n), budget, **options) for n in range(1, calls + 1)]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("policy", ["adaptive", "window", "mask", "trim"])
@pytest.mark.slow
def test_every_request_reads_back_as_it_was_sent_across_edits_and_restarts(cli, db, style, policy):
    caller, requests = Caller(style, f"{style} {policy}", db), []
    moves = [caller.append] * 6 + [caller.edit, caller.remove, caller.fork, caller.restart]
    for _ in range(30):
        caller.draw.choice(moves)()
        messages = [message for turn in caller.turns for message in turn.messages]
        options = {"style": style, "policy": policy, "tools": TOOLS[style], "system": "Be brief."}
        cache = caller.draw.random() < 0.5
        requests.append(deepcopy(caller.memory.fit(messages, 3000, cache=cache, **options)))
    assert [recorded(caller.memory, n, style) for n in range(1, 31)] == requests
    caller.memory.close()
    for number in (1, 17, 30):
        assert cli("context", "--request", number, "--messages", style).json == requests[number - 1]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_erasing_takes_a_steps_words_from_every_request_and_leaves_the_rest(db, style, seed):
    caller, requests = Caller(style, seed, db), []
    for turn in range(1, 31):
        caller.append()
        messages = [message for each in caller.turns for message in each.messages]
        requests.append(caller.memory.fit(messages, 3000, style=style))
        if turn % 10 == 0:
            caller.forget()
            assert not set(WORD.findall(record_text(db))) & caller.erased
    for number in range(2, 31):
        now = recorded(caller.memory, number, style)
        pairs = zip(now, requests[number - 1], strict=True)
        assert all(message in (then, {"erased": True}) for message, then in pairs)
    assert any(message != {"erased": True} for message in now)
    caller.memory.close()


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("policy", ["adaptive", "window"])
@pytest.mark.slow
def test_a_new_process_takes_the_digest_from_the_record_and_sends_the_same(db, style, policy):
    caller = Caller(style, f"{policy} {style}", db)
    with Memory(":memory:") as never_closed:
        for _ in range(30):
            caller.draw.choice([caller.append] * 6 + [caller.edit, caller.remove])()
            caller.restart()
            messages = [message for turn in caller.turns for message in turn.messages]
            fits = (each.fit for each in (caller.memory, never_closed))
            new, old = (fit(messages, 5000, style=style, policy=policy) for fit in fits)
            assert new == old
    caller.memory.close()


def test_a_new_process_does_not_write_the_digest_again(db, monkeypatch):
    *_, last = fit_each_call(db, 20)
    monkeypatch.delattr(digest, "extract_step")
    with Memory(db) as memory:
        assert memory.fit(history("openai", 20), 3000) == last


def test_the_caller_may_change_a_message_after_it_was_sent(db):
    messages = history("openai", 2)
    with Memory(db) as memory:
        first = deepcopy(memory.fit(messages))
        messages[-1]["content"] = "Changed."
        second = memory.fit(messages)
        assert [recorded(memory, 1), recorded(memory, 2)] == [first, second]


def test_two_processes_that_take_turns_share_one_record(db):
    with Memory(db) as one, Memory(db) as other:
        sent = [(one, other)[n % 2].fit(history("openai", n), 3000) for n in range(1, 20)]
        assert [recorded(one, n) for n in range(1, 20)] == sent


def test_the_sdks_own_objects_are_recorded_as_the_provider_got_them(db):
    with Memory(db) as memory, Provider(reading) as model:
        run(memory, model, "openai", [user("Go.")], 12, 3000)
        roles = [[(m["role"], m["content"]) for m in each["messages"]] for each in model.requests]
        assert [
            [(m["role"], m["content"]) for m in recorded(memory, n + 1)] for n in range(12)
        ] == (roles)


@pytest.mark.slow
def test_the_record_adds_at_most_a_third_to_the_database_of_500_calls(db):
    messages = history("openai", 0)
    with Memory(db) as memory:
        for number in range(500):
            messages += read("openai", f"log_{number}")
            memory.fit(messages, 16_000)
    with closing(sqlite3.connect(db, isolation_level=None)) as sql:
        sql.execute("VACUUM")
        [whole] = sql.execute("PRAGMA page_count").fetchone()
        sql.execute("DELETE FROM sent")
        sql.execute("DELETE FROM events WHERE kind IN ('cut', 'keep')")
        sql.execute("VACUUM")
        [without] = sql.execute("PRAGMA page_count").fetchone()
    assert without < whole <= without * 4 / 3


def test_forget_erases_the_digests_that_quote_the_step(cli, db):
    fit_each_call(db, 20)
    assert "log_2" in cli("context", "--request", 15, "--messages", "openai").out
    assert cli("forget", "TR-3", "--yes").status == 0
    for text in (record_text(db), cli("export").out, cli("compactions", "--json").out):
        assert "log_2" not in text
    assert "log_14" in cli("context", "--request", 15, "--messages", "openai").out


def test_erasing_a_late_step_leaves_every_other_message_of_a_long_record(db, monkeypatch):
    monkeypatch.setattr(record, "_BETWEEN_FRESH_STARTS", 4)
    sent = fit_each_call(db, 20)
    with Memory(db) as memory:
        memory.forget("TR-16")
        assert [recorded(memory, n) for n in range(1, 16)] == sent[:15]
        assert recorded(memory, 20)[-1] == sent[-1][-1]
    assert "log_15" not in record_text(db)


def test_an_export_carries_the_cuts(cli, db, tmp_path):
    fit_each_call(db, 20)
    (path := tmp_path / "run.jsonl").write_text(cli("export").out)
    assert cli("import", path, "--strict").status == 0
    live, copy = (cli("compactions", "--json", "-s", name).json for name in ("default", "run"))
    assert [(e["step"], e["kept"]) for e in copy] == [(e["step"], e["kept"]) for e in live] != []


def test_erasing_the_session_or_a_history_limit_leaves_no_request_behind(db):
    fit_each_call(db, 20)
    with Memory(db) as memory:
        memory.limit_history(max_bytes=12_000)
        assert "log_3" in json.dumps(memory.fit(history("openai", 21), 3000))
    assert "log_3" not in record_text(db) and "log_20" in record_text(db)
    with Memory(db) as memory:
        memory.erase()
    with closing(sqlite3.connect(db)) as sql:
        assert sql.execute("SELECT count(*) FROM sent").fetchone() == (0,)


def test_a_session_that_masks_secrets_keeps_none_in_the_record(db):
    key = "sk-ant-api03-" + "aB3dE6gH9jK2" * 6
    messages = [user("Go."), *read("openai", "env", f"API_KEY={key}\n{log('env')}")]
    with Memory(db, redact=True) as memory:
        for number in range(15):
            messages += read("openai", f"log_{number}")
            memory.fit(messages, 3000)
    assert "[REDACTED]" in record_text(db) and key[13:25] not in record_text(db)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("policy", ["adaptive", "window", "mask", "trim"])
def test_a_masked_record_keeps_no_secret_that_shortening_parted_from_its_name(
    cli, db, style, policy
):
    lines = [b64encode(sha384(bytes([n])).digest()).decode() for n in range(120)]
    key = "\n".join(["-----BEGIN RSA PRIVATE KEY-----", *lines, "-----END RSA PRIVATE KEY-----"])
    login = Call("login", {"user": "app", "password": "Kw3_gate_41y"}, "id_login")
    messages = [
        *(user("Go."), *asking(style, [login]), *answering(style, {login.id: "OK"})),
        *read(style, "config", f"host: db_1\npassword: Zq8_vault_77x\n{log('config', 10)}"),
    ]
    with Memory(db, redact=True) as memory:
        for number in range(10):
            memory.fit(messages, 3000, style=style, policy=policy)
            messages += read(style, f"log_{number}", None if number else key)
        last = recorded(memory, 10, style)
    stored = record_text(db)
    assert [each for each in ("Kw3_gate_41y", "Zq8_vault_77x", *lines) if each in stored] == []
    assert last[-1] == read(style, "log_8")[-1]
    assert "is whole" not in cli("context", "--request", 2, "--why", "TR-3").out
    for view in (["context"], ["context", "--request", 2, "--overview"], ["compactions"]):
        assert cli(*view).status == 0


def test_last_fit_says_what_became_of_each_step(db):
    with Memory(db) as memory:
        assert memory.last_fit is None
        memory.fit(history("openai", 2), 3000, policy="window")
        first = memory.last_fit
        assert (first.compacted, first.whole[1:], first.dropped) == (False, ["TR-1", "TR-2"], [])
        for policy, rest in (("window", "dropped"), ("adaptive", "shortened")):
            sent = memory.fit(history("openai", 20), 3000, policy=policy)
            fit = memory.last_fit
            results = [each["content"] for each in sent]
            whole = [f"TR-{n + 1}" for n in range(20) if log(f"log_{n}") in results]
            assert fit.compacted and fit.tokens <= 3000 and fit.whole[1:] == whole
            assert getattr(fit, rest) == [f"TR-{n + 1}" for n in range(20 - len(whole))]
        memory.fit([*history("openai", 20), said("Done."), user("Thanks.")], 3000)
        assert not memory.last_fit.compacted


def test_the_caller_is_told_when_the_users_message_is_cut(db, caplog):
    with Memory(db) as memory, caplog.at_level(logging.WARNING, "memcli"):
        memory.fit(history("openai", 20), 2000)
        assert not caplog.text
        memory.fit([*history("openai", 20), user(log("paste", 900))], 2000)
        [cut] = set(memory.last_fit.shortened) - {f"TR-{n}" for n in range(1, 21)} - {"TASK-1"}
    assert f"{cut} has" in caplog.text and "was shortened" in caplog.text


def test_the_views_show_what_happened_without_a_budget(cli, db):
    compacted = 0
    with Memory(db) as memory, Provider(reading) as model:
        messages = [user("Go.")]
        for _ in range(30):
            run(memory, model, "openai", messages, 1, 3000)
            compacted += memory.last_fit.compacted
        last = memory.last_fit
    assert len(cli("compactions", "--json").json) == compacted > 3
    assert "is whole" not in cli("context", "--why", "TR-1").out
    assert f"{last.whole[-1]} is whole" in cli("context", "--why", last.whole[-1]).out
    assert cli("context", "--request", 30, "--json").json["tokens"] == last.tokens
    assert cli("context", "--policy", "recorded", "--json").json == cli("context", "--json").json
    first = messages[2]["content"]
    carried = sum(json.dumps(first) in json.dumps(each) for each in model.requests)
    with Memory(db) as memory:
        sizes = SessionAnalysis(session_of(memory).entries(), TokenCounter()).sizes
    assert {e.call.handle: e.requests for e in sizes.carried()}["TR-1"] == carried < 10
    assert (
        f"Compaction at step {cli('compactions', '--json').json[0]['step']}"
        in cli("report", "-o", "-").out
    )


def test_repeats_knows_that_a_cut_took_the_first_result(cli, db):
    again = [
        json.loads(json.dumps(each).replace("id_log_0", "id_2")) for each in read("openai", "log_0")
    ]
    fit_each_call(db, 20)
    with Memory(db) as memory:
        memory.fit([*history("openai", 20), *again], 3000)
    [repeat] = cli("repeats", "--json").json
    assert (repeat["id"], repeat["of"], repeat["cause"]) == ("TR-21", "TR-1", "forgotten")


def test_a_request_that_does_not_exist_is_a_clear_error(cli, db):
    cli("note", "Hello")
    assert "has no request" in cli("context", "--request", 1).err
    fit_each_call(db, 3)
    assert "the last is 3" in cli("context", "--request", 4).err
    assert "in the style openai" in cli("context", "--request", 1, "--messages", "anthropic").err
    with Memory(db) as memory, pytest.raises(NotFoundError):
        recorded(memory, 0)
