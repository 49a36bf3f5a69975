"""Search by meaning, through fastembed and a tiny ONNX model that the tests build."""

import json
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, models, pre_tokenizers

from memcli import DelegationStep, MemcliError, Memory, ScratchpadStep
from memcli.session import search
from memcli.system.embeddings import load_embedder

TOPICS = {"[UNK]": 0, "car": 1, "automobile": 1, "soup": 2, "broth": 2}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(TOPICS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"model_max_length": 64, "pad_token": "[UNK]"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    table = np.eye(3, dtype="f4")[list(TOPICS.values())]
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["hidden"])],
        "topics",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["texts", "words"])],
        [helper.make_tensor_value_info("hidden", TensorProto.FLOAT, ["texts", "words", 3])],
        [numpy_helper.from_array(table, "table")],
    )
    built = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    onnx.save(built, folder / "model.onnx")
    return str(folder)


def found(memory, text, **options):
    return [hit.step.step_number for hit in memory.search(text, **options)]


def test_vectors_have_unit_length(model):
    (vector,) = load_embedder(model)(["car soup \ud83d"])
    assert vector == pytest.approx([3**-0.5] * 3)


def test_a_synonym_is_found_after_the_exact_match(db, model, monkeypatch):
    monkeypatch.setenv("MEMCLI_EMBEDDING_MODEL", model)
    with Memory(db) as memory:
        memory.add_all(map(ScratchpadStep, ["an old car", "soup", "automobile"]))
        assert found(memory, "car") == [1, 3]
        assert found(memory, "car", semantic=False) == [1]


def test_vectors_are_stored_and_made_again_only_for_what_changed(db, model, monkeypatch):
    with Memory(db, embedding_model=model) as memory:
        memory.add_all([DelegationStep("what", response="car"), ScratchpadStep("car")])
        assert found(memory, "automobile") == [2, 1]
        memory.update("TR-1", response="soup")
    seen, embed = [], load_embedder(model)
    monkeypatch.setattr(search, "load_embedder", lambda _: lambda t: seen.extend(t) or embed(t))
    with Memory(db, embedding_model=model) as memory:
        assert found(memory, "broth") == [1]
    assert seen == ["what · soup", "broth"]


def test_without_the_extra_only_meaning_is_refused(db, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastembed", None)
    with Memory(db) as memory:
        memory.add(ScratchpadStep("car"))
        assert found(memory, "car") == [1]
        with pytest.raises(MemcliError, match=r"install .\.\[semantic\]"):
            memory.search("car", semantic=True)


def test_a_model_that_is_not_there_is_named_with_the_cause(tmp_path):
    causes = {tmp_path: "model.onnx", tmp_path / "gone": "neither", "no/model": "MEMCLI_OFFLINE"}
    for name, cause in causes.items():
        with pytest.raises(MemcliError, match=cause):
            load_embedder(str(name))
