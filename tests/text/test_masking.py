"""Every secret here is invented."""

import json
import random

import pytest

from memcli.text.masking import MASK, masked_title, redact, redact_json

# Put together here, so that no scanner takes this file for a leak.
KEY = "Zq7" + "x4Lm" * 9

# Each takes any of `PASSWORDS`.
UNQUOTED = [
    "SECRET_KEY=§",
    "JWT_SECRET_KEY=§\nDEBUG=1",
    "DB_PASS=§",
    "export AWS_SECRET_ACCESS_KEY=§ && make",
    "PGPASSWORD=§ psql -h db",
    "docker run -e MYSQL_ROOT_PASSWORD=§ mysql",
    "     3\tSMTP_PASS=§",
    "ENV API_KEY §",
    "db:\n  password: §\n  port: 5432",
    "  POSTGRES_PASSWORD: §  # for now",
    "- name: DB_PASSWORD\n  value: §",
    "password: |\n  §\nport: 1",
    "[db]\npassword = §\n",
    "spring.datasource.password=§",
    "Server=db;Password=§;Database=shop",
    "<password>§</password>",
    "deploy --auth-token § --now",
    "deploy --password=§",
    "curl -s -u admin:§ https://example.com",
    "curl https://example.com \\\n  --user admin:§",
    "mysql -u root -p§ shop",
    "sshpass -p § ssh host",
    "postgres://app:§@db/shop",
    "https://example.com/?access_token=§&page=2",
    "curl -H 'X-Api-Key: §' example.com",
    "Authorization: Basic §",
    "machine example.com login me password §",
]
QUOTED = [
    "os.environ['API_KEY'] = '§'",
    'os.environ.setdefault("DB_PASSWORD", "§")',
    "api_key: str = '§'",
    'password: SecretStr | None = SecretStr("§")',
    'connect(user="me", secret_key="§")',
    'if password == "§":',
    'const apiKey: string = "§";',
    "const secret = process.env.JWT_SECRET || '§';",
    "{ clientSecret: `§` }",
    'dbPassword := "§"',
    'var jwtKey = []byte("§")',
    'var password string = "§"',
    "'password' => '§',",
    'export DB_PASS="§"',
    '{"SessionToken": "§", "n": 1}',
    '{"name": "API_KEY", "value": "§"}',
    '["deploy", "--password", "§"]',
    "curl -u 'admin:§' example.com",
    "CREATE USER app WITH PASSWORD '§';",
    'user.setPassword("§")',
]
PASSWORDS = [KEY, "swordfish", "Tr0ub4dor&3", "p@ss!w0rd#9$z", "aB3/x+Yz9Qw==", "x9" * 400]
SECRETS = [
    *((t, each) for t in UNQUOTED + QUOTED for each in PASSWORDS[:1]),
    *((t, each) for t in UNQUOTED + QUOTED for each in PASSWORDS[1:] if "jwtKey" not in t),
    *((t, "two words; & more") for t in QUOTED if "jwtKey" not in t),
    *(("key: §.", start + KEY) for start in ("sk-ant-", "ghp_", "hf_", "xoxb-", "AIza")),
    ("password: §\n", "correct horse battery staple"),
    ("DB_PASS=§\n", "a(b&c=d;e)f"),
    ("DB_PASS=§\n", "123456"),
    ("\nSECRET_KEY=§\n", "abc(def[1]"),
    ("PASS=§", "hunter2"),
    ("connect(password=§)", "swordfish"),
    ("connect(\n    host=host,\n    db_passwd=§,\n)", "Swordfish"),
    ("TOKEN=§", "abcdefghijkl"),
    ("{password: §, port: 1}", "hunter2"),
    ("password: §", "my.own.words"),
    ("password: § please", "letmein"),
    ("**Password:** §", "swordfish"),
    ('password = "§"', 'say \\"hi\\" now'),
    ("DB_PASS=${DB_PASS:-§}", "swordfish"),
    ("STRIPE_KEY=§", KEY),
    ("the token is §.", KEY),
    ("send Bearer § along", KEY),
    ("Cookie: §\nHost: a", "theme=dark; sid=abc"),
    ("§\nok", f"-----BEGIN RSA PRIVATE KEY-----\n{KEY}\n-----END RSA PRIVATE KEY-----"),
]
ORDINARY = [
    "max_tokens: 100000",
    "max_tokens=4096, token_count=123456, passed=12345678",
    "sorted(rows, key=lambda row: row.id)",
    "password: str",
    "def login(user: str, password: str, api_key: Optional[str] = None):",
    "  password: string;",
    "    password: SecretStr",
    "api_key=os.environ['API_KEY']",
    'API_KEY = os.getenv("API_KEY")',
    "SECRET_KEY = settings.SECRET_KEY",
    "apiKey: process.env.API_KEY,",
    "connect(password=password, token=self.token, secret=other)",
    "connect(password=password) or connect(password=newpass) or connect(password=from_env)",
    "User(password=hashed, pwd=userInput, passwd=None, has_password=True, password=config.db)",
    "        self.password = password",
    "    password = hashed",
    "  password: req.body.password",
    "token = next_token(stream)",
    "key = base64.b64decode(secret)",
    "secret = b64decode(given)",
    'eos_token="<|endoftext|>", next_token = "identifier"',
    'input("Password: ") or input("Again: ")',
    'print("api_key=" + key + "!")',
    'fields = ("username", "password", "email")',
    "    password: The password of the user.",
    "if not password: return None",
    "TOKEN=$GITHUB_TOKEN PASSWORD=${PASSWORD} API_KEY=$(cat key)",
    "password: ${{ secrets.DB_PASSWORD }}",
    "API_KEY=<your key> SECRET=your-secret-here",
    "DB_PASS=\nDEBUG=true",
    "PWD=/srv/app PASSWORD_FILE=/run/secrets/db",
    '"FAIL_TO_PASS": "tests/test_a1.py"',
    "--password PASSWORD  --token-file a1b2c3d4.txt",
    "docker run -u 1000:1000 app; mkdir -p build",
    "--- PASS: TestLoginV2 (0.01s)",
    "auth := &client.BasicAuth{Username: name}",
    "export ANTHROPIC_API_KEY=sk-ant-...",
    "so we set PGPASSWORD instead",
    "the `--api-token`, `--user` flags",
    "uses bearer authentication",
    "if (token === '--dry-run') {",
    f"GH_TOKEN='github_pat_xxxx' or ghp_{'x' * 36}",
    "pw := &paddedWriter{out: out}",
    "msg_01AbCdEfGh2jKlMn4pQrStPw:51200",
    "commit 8e24a4e9214edf84e753675e5c3ebe0f60e15264",
    "https://example.com:8080/task-runner-for-the-nightly-build/@me",
]


def in_json(text, depth):
    for _ in range(depth):
        text = json.dumps({"output": text})
    return text


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_the_whole_value_is_masked_and_nothing_else(depth):
    wrong = []
    for template, secret in SECRETS:
        given, wanted = (in_json(template.replace("§", each), depth) for each in (secret, MASK))
        if redact(given) != wanted or redact(wanted) != wanted:
            wrong.append((given[:90], redact(given)[:90], redact(wanted)))
    assert wrong == []


@pytest.mark.parametrize("depth", [0, 1])
def test_ordinary_text_stays(depth):
    texts = [in_json(text, depth) for text in ORDINARY]
    assert [redact(text) for text in texts if redact(text) != text] == []


@pytest.mark.parametrize("code", ["\x1b[1;31m", "\x1b[m\x1b[K", "\\u001b[0m"])
def test_a_colour_code_anywhere_hides_no_secret(code):
    for text in f"DB_PASS={KEY} ok", f"use ghp_{KEY} ok", f'"password": "{KEY}"':
        for at in range(len(text)):
            coloured = redact(text[:at] + code + text[at:])
            assert coloured.replace(code, "") == redact(text)


def test_masking_twice_is_masking_once():
    chance = random.Random(18)
    texts = [*ORDINARY, *(template.replace("§", secret[:40]) for template, secret in SECRETS)]
    for _ in range(2000):
        once = redact(chance.choice(["\n", " ", ", "]).join(chance.sample(texts, 3)))
        assert redact(once) == once


def test_a_name_gives_its_value_away():
    def settings(secret, number):
        return {
            "db": [{"password": secret, "port": 5432, "passcode": number}],
            "secret_key": secret,
            "env": [{"name": "API_KEY", "value": secret}],
            "headers": {"Authorization": f"Bearer {secret}"},
            "command": ["curl", "-u", f"me:{secret}", "--api-key", secret, "-o", "out"],
            "max_tokens": "4096",
            "key": "call_8f3a9c2e",
            "next_token": "word",
        }

    assert redact_json(settings("swordfish", 123456)) == settings(MASK, MASK)


def test_an_image_that_spells_a_key_by_chance_stays_whole():
    image = f"data:image/png;base64,{'QUJD' * 200}+AIza{KEY}"
    assert redact(image) == image


@pytest.mark.parametrize("text", ["token: 'abcdefgh'", "token=abcdefgh", '{"token": "abcdefgh"}'])
def test_a_bare_token_is_masked_even_if_it_looks_like_a_word(text):
    assert redact(text) == text.replace("abcdefgh", "[REDACTED]")


@pytest.mark.parametrize(
    "said",
    [
        f"use ghp_{KEY} now",
        f"use sk-ant-{KEY} now",
        f"use eyJ{KEY}.{KEY}.{KEY} now",
        f"use postgres://app:{KEY}@db now",
        f"use STRIPE_KEY={KEY} now",
    ],
)
@pytest.mark.parametrize("is_the_task", [True, False])
def test_a_title_shows_none_of_a_secret_wherever_it_was_cut(said, is_the_task):
    text = "word " * 20 + said
    for end in range(100, len(text) + 1):
        title = masked_title(text[:end].strip(), text if is_the_task else "Another task")
        assert KEY[:3] not in title
        assert title.count("[") == title.count(MASK)
        assert masked_title(title, "") == title


def test_a_title_without_a_secret_stays():
    for title in "Plan a trip to ASIA", "Move from sk-learn", "word " * 23 + "http":
        assert masked_title(title, "Another task") == title
