import pytest

from memcli.text.masking import MASK, redact, redact_json

# Put together here, so that no scanner takes this file for a leak.
SECRET = "Zq7" + "x4Lm" * 9


@pytest.mark.parametrize(
    "template",
    [
        "key: sk-ant-{}",
        "ghp_{} pushed",
        "Authorization: Bearer {}",
        "postgres://app:{}@db/shop",
        "export AWS_SECRET_ACCESS_KEY={}",
        '{{"SessionToken": "{}"}}',
        '{{\\"password\\": \\"{}\\"}}',
        "api_key: {}",
        "deploy --auth-token {}",
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_secrets_are_masked(template):
    masked = redact(template.format(SECRET))
    assert MASK in masked
    assert SECRET[:8] not in masked


@pytest.mark.parametrize(
    "text",
    [
        "token = next_token(stream)",
        "max_tokens: 100000",
        "password: str",
        "commit 8e24a4e9214edf84e753675e5c3ebe0f60e15264",
        "https://example.com:8080/task-runner-for-the-nightly-build",
        "TOKEN=$GITHUB_TOKEN",
    ],
)
def test_ordinary_text_stays(text):
    assert redact(text) == text


def test_a_key_gives_its_value_away():
    given = {"db": [{"password": "a b", "port": 1}], "id": "AKIA" + "A" * 16}
    assert redact_json(given) == {"db": [{"password": MASK, "port": 1}], "id": MASK}
