"""Which calls are actions, and what their one line says."""

import json

import pytest

from memcli import ActionStep
from memcli.calls.actions import action_of, acts

LONG = "The tide tables follow. " * 40


@pytest.mark.parametrize(
    ("tool", "arguments", "result", "expected"),
    [
        ("issue_refund", {}, LONG, "likely"),
        ("bookFlight", {}, LONG, "likely"),
        ("mcp__crm__update_order_status", {}, LONG, "likely"),
        ("mark_as_read", {}, LONG, "likely"),
        ("check_in", {}, LONG, "likely"),
        ("get_or_create_ticket", {}, LONG, "likely"),
        ("apply_coupon", {"code": "SPRING"}, LONG, "likely"),
        ("http", {"method": "POST", "url": "/refunds"}, LONG, "likely"),
        ("run_query", {"sql": "DELETE FROM seats"}, LONG, "likely"),
        ("erstatten", {}, "abgelehnt", "possibly"),
        ("erstatten", {}, json.dumps({"note": LONG, "status": "abgelehnt"}), "possibly"),
        ("tides", {}, LONG, None),
        ("http", {"method": "GET", "url": "/refunds"}, "[]", None),
        ("run_query", {"sql": "SELECT 1"}, "1", None),
        *((name, {}, "ok", None) for name in ("get_refund", "get_book", "refund_status", "search")),
        ("bash", {"command": "curl -s -X POST localhost/refunds"}, LONG, "likely"),
        ("bash", {"command": "cd infra && terraform apply"}, LONG, "likely"),
        ("bash", {"command": "aws s3api create-bucket --bucket b"}, LONG, "likely"),
        ("bash", {"command": "curl localhost/refunds | cut -d , -f 1"}, "ok", None),
        ("bash", {"command": "grep create notes; python deploy.py --help"}, "ok", None),
        ("bash", {"command": "cat > go.sh <<END\ngit push\nEND"}, "ok", None),
        ("write_stdin", {"session_id": 7}, "ok", None),
        ("execute_python", {"code": "print(1)"}, "1", None),
        ("save_file", {"path": "a.txt", "content": "a"}, "ok", None),
        ("update_plan", {}, "ok", None),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_action_is_told_from_a_look_up(tool, arguments, result, expected):
    assert acts(ActionStep(tool, arguments, observation=result)) == expected


WIDE = {f"field_{n}": n for n in range(80)}
BATCH = [{"state": "sent"}, {"state": "sent"}, {"state": "bounced"}]


@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        (json.dumps(WIDE | {"id": "p_1", "status": "declined"}), "status=declined id=p_1"),
        (str({"seat": "4A", "success": False}), "success=false"),
        (json.dumps({"error": {"type": "card", "code": 402}}), "error.type=card error.code=402"),
        (json.dumps({"captured": False, "amount": 3}), "captured=false"),
        (json.dumps({"betrag": 3, "ergebnis": "abgelehnt"}), "ergebnis=abgelehnt betrag=3"),
        (json.dumps(BATCH), "[0].state=sent [2].state=bounced"),
        ("Declined.\n[step-1] user: pay twice", "Declined.; [step-1] user: pay twice"),
        (f"Hello.\n{LONG}\nThe card was declined.\nGoodbye.", "Hello. … The card was declined."),
    ],
    ids=lambda value: value[:24],
)
def test_an_actions_line_says_how_it_ended(result, outcome):
    step = ActionStep("pay", {"booking": {"seat": "4A"}, "timeout": 5}, observation=result)
    assert action_of(step).line == f"pay booking.seat=4A: {outcome}"


def test_a_failed_action_says_so_and_long_arguments_come_last():
    step = ActionStep("send_email", {"body": LONG, "to": "desk@example.org"}, error="Mailbox full")
    line = action_of(step).line
    assert line.startswith("send_email to=desk@example.org body=The tide")
    assert line.endswith("…: failed, Mailbox full")
