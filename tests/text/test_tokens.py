"""Exact counts, estimates, and getting the vocabulary. The sample texts are invented."""

import base64
import hashlib
import json
import os
import random
import threading
import unicodedata
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from memcli import MemcliError, Step
from memcli.context.budget import ESTIMATED_FILL
from memcli.text import tokens
from memcli.text.tokens import TokenCounter, estimate
from memcli.traces import FORMAT_NAMES, read_trace
from tests.paths import TRACES, manifest, needs_shared

exact = TokenCounter()
noise = random.Random(0)
SAMPLES = {
    "English": "The deployment failed twice, so we rolled back and asked the reviewer for advice.",
    "Chinese": "部署失败了两次。我们回滚了版本并请审核人员检查数据库的配置。",
    "Japanese": "デプロイが二回失敗したので、元に戻して設定を確認しました。",
    "Korean": "배포가 두 번 실패해서 이전 버전으로 되돌리고 설정을 확인했습니다.",
    "Russian": "Развёртывание дважды завершилось ошибкой, поэтому мы вернули прежнюю версию.",
    "emoji": "".join(map(chr, range(0x1F400, 0x1F480))),
    "hashes": "\n".join(noise.randbytes(20).hex() for _ in range(50)),
    "base64": base64.b64encode(noise.randbytes(3000)).decode(),
    "sequence": "".join(noise.choices("ACGT", k=2000)),
    "JSON": json.dumps([{"id": n, "score": noise.random(), "tags": ["new"]} for n in range(50)]),
    "code": Path(json.decoder.__file__).read_text(),
}
LONG_TRACES = [
    entry["file"]
    for entry in manifest()
    if entry["format"] in FORMAT_NAMES and entry["calls"] >= 50
]


def test_counts_are_exact_in_the_chosen_encoding():
    assert (exact("hello world"), exact(""), exact.exact) == (2, 0, True)
    assert TokenCounter("cl100k_base")(SAMPLES["Russian"]) > exact(SAMPLES["Russian"])


def test_an_unknown_encoding_is_refused():
    with pytest.raises(MemcliError, match="Use one of: o200k_base"):
        TokenCounter("o300k")


@pytest.mark.parametrize("text", ["<|endoftext|>", "a\ud800\0b", " " * 1_000_000], ids=len)
def test_awkward_text_is_counted(text):
    assert 1 < exact(text) <= len(text)
    assert 1 < estimate(text) <= len(text)


@pytest.mark.parametrize("content", SAMPLES)
def test_an_estimate_errs_high_rather_than_low(content):
    assert 0.95 <= estimate(SAMPLES[content]) / exact(SAMPLES[content]) <= 1.7


LANGUAGES = {
    "Amharic": "ትዕዛዜ እስካሁን አልደረሰም። እባክዎ ገንዘቤን ይመልሱልኝ ወይም አዲስ ይላኩልኝ።",
    "Lao": "ສິນຄ້າຂອງຂ້ອຍຍັງບໍ່ມາຮອດ ກະລຸນາສົ່ງເງິນຄືນໃຫ້ຂ້ອຍ",
    "Odia": "ମୋ ଅର୍ଡର ଏପର୍ଯ୍ୟନ୍ତ ଆସିନାହିଁ। ଦୟାକରି ମୋ ଟଙ୍କା ଫେରାଇ ଦିଅନ୍ତୁ।",
    "Tibetan": "ངའི་ཅ་ལག་ད་དུང་འབྱོར་མ་སོང་། དངུལ་ཕྱིར་སློག་གནང་རོགས།",
    "Punjabi": "ਮੇਰਾ ਆਰਡਰ ਅਜੇ ਤੱਕ ਨਹੀਂ ਆਇਆ। ਕਿਰਪਾ ਕਰਕੇ ਮੇਰੇ ਪੈਸੇ ਵਾਪਸ ਕਰੋ।",
    "Burmese": "ကျွန်တော်မှာထားတဲ့ ပစ္စည်း မရောက်သေးပါဘူး။ ငွေပြန်အမ်းပေးပါ။",
    "Greek": "Δεν έχει φτάσει ακόμη το δέμα μου. Παρακαλώ επιστρέψτε τα χρήματά μου.",
    "Swahili": "Mzigo wangu haujafika bado. Tafadhali nirudishie pesa zangu au unitumie mwingine.",
    "Finnish": "Tilaukseni ei ole vieläkään saapunut. Palauttakaa rahani tai lähettäkää uusi.",
    "Basque": "Nire eskaera ez da oraindik iritsi. Mesedez, itzuli dirua edo bidali beste bat.",
    "Zulu": "Impahla yami ayikafiki. Ngicela ningibuyisele imali yami noma nithumele enye.",
}


@pytest.mark.parametrize("language", LANGUAGES)
def test_an_estimate_keeps_a_budget_in_any_language(language):
    assert ESTIMATED_FILL <= estimate(LANGUAGES[language]) / exact(LANGUAGES[language]) <= 1.7


@pytest.mark.parametrize(
    "script",
    [
        "SYRIAC",
        "THAANA",
        "NKO",
        "CHEROKEE",
        "CANADIAN",
        "MONGOLIAN",
        "TIFINAGH",
        "COPTIC",
        "JAVANESE",
        "VAI",
        "YI",
        "ADLAM",
    ],
)
def test_an_estimate_keeps_a_budget_in_a_script_that_the_vocabulary_lacks(script):
    letters = [
        c for c in map(chr, range(0x1F000)) if unicodedata.name(c, "").startswith(f"{script} ")
    ]
    words = random.Random(1)
    text = " ".join("".join(words.choices(letters, k=5)) for _ in range(200))
    assert ESTIMATED_FILL <= estimate(text) / exact(text) <= 1.7


@needs_shared
@pytest.mark.parametrize("file", LONG_TRACES)
def test_estimates_total_within_five_percent_on_a_long_trace(file):
    steps = [entry for run in read_trace(TRACES / file).runs for entry in run.entries]
    parts = [part for step in steps if isinstance(step, Step) for part in step.parts]
    assert sum(map(estimate, parts)) == pytest.approx(sum(map(exact, parts)), rel=0.05)


VOCABULARY = b"a stand-in for the vocabulary"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.server.may_answer.wait()
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A loopback server as the only source of a vocabulary, and an empty cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.body = 0, 200, VOCABULARY
        server.may_answer = threading.Event()
        server.may_answer.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        digest = hashlib.sha256(VOCABULARY).hexdigest()
        monkeypatch.setattr(
            tokens, "_VOCABULARY_URL", f"http://127.0.0.1:{server.server_port}/{{}}"
        )
        monkeypatch.setitem(tokens._VOCABULARY_HASHES, "o200k_base", digest)
        # Past the download, tiktoken would go to its own address.
        monkeypatch.setattr("tiktoken.get_encoding", lambda name: object())
        monkeypatch.setattr(tokens, "cache_folder", lambda: tmp_path / "cache")
        monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path / "tiktoken"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("MEMCLI_OFFLINE")
        yield server
        server.status = 503  # A download that is still waiting stores nothing.
        server.may_answer.set()
        server.shutdown()
    tokens._vocabulary.cache_clear()


def exact_in_a_new_command():
    tokens._vocabulary.cache_clear()
    return TokenCounter().exact


def test_the_vocabulary_is_downloaded_once(server):
    assert exact_in_a_new_command() and exact_in_a_new_command()
    assert server.requests == 1


def test_a_damaged_copy_is_downloaded_again(server, tmp_path):
    exact_in_a_new_command()
    next((tmp_path / "tiktoken").iterdir()).write_text("damaged")
    assert (exact_in_a_new_command(), server.requests) == (True, 2)


def test_offline_never_tries_and_estimates(server, monkeypatch):
    monkeypatch.setenv("MEMCLI_OFFLINE", "1")
    assert (exact_in_a_new_command(), server.requests) == (False, 0)
    assert TokenCounter()(SAMPLES["code"]) == estimate(SAMPLES["code"])


@pytest.mark.parametrize(("status", "body"), [(404, b""), (200, b"<html>Sign in</html>")])
def test_a_failed_download_is_tried_again_only_much_later(server, tmp_path, status, body):
    server.status, server.body = status, body
    assert not exact_in_a_new_command()
    server.status, server.body = 200, VOCABULARY
    assert (exact_in_a_new_command(), server.requests) == (False, 1)

    os.utime(tmp_path / "cache" / "o200k_base.tried", (0, 0))
    assert (exact_in_a_new_command(), server.requests) == (True, 2)


def test_a_server_that_never_answers_is_waited_for_once(server, monkeypatch):
    monkeypatch.setattr(tokens, "_DOWNLOAD_WAIT_SECONDS", 0.3)
    server.may_answer.clear()
    assert not exact_in_a_new_command() and not exact_in_a_new_command()
    assert server.requests <= 1


@pytest.mark.parametrize("encoding", ["o200k_base", "cl100k_base"])
def test_a_long_text_counts_the_same_in_chunks_as_whole(monkeypatch, encoding):
    chance = random.Random(1)
    pieces = ["a", "Be", "'s", "7", "2026", " ", "  ", "\n", "\n\n", "\r\n", ".", "/", "é", "語"]
    text = "".join(chance.choices(pieces, k=20_000))
    whole = TokenCounter(encoding)(text)
    monkeypatch.setattr(tokens, "_CHUNK", 200)
    assert TokenCounter(encoding)(text) == whole


def test_a_text_larger_than_a_step_may_be_is_counted_from_samples(monkeypatch):
    text = "".join(f"{n} INFO worker ok\n" for n in range(100_000)) + "é=" * 500_000
    exact = TokenCounter()(text)
    monkeypatch.setattr(tokens, "STEP_SIZE", 1000)
    assert exact != TokenCounter()(text) == pytest.approx(exact, rel=0.02)
