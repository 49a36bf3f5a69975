"""Text as vectors, by a model that the user chose. It needs the `semantic` extra."""

from __future__ import annotations

import json
import os
import re
import threading
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from memcli.errors import InvalidError
from memcli.system.extras import require
from memcli.system.locations import cache_folder, expanded, is_offline

Embedder = Callable[[Sequence[str]], list[list[float]]]

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

_MODEL_FILES = ("onnx/model.onnx", "model.onnx")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# More than a sentence model reads. The tokenizer would work through all of a text before cutting.
_LONGEST_TEXT = 4000
_loading = threading.Lock()


def load_embedder(model: str | None) -> Embedder:
    """Return a function from texts to unit vectors. `model` is a folder, a hub name, or None.

    A hub model that is not cached yet is downloaded, unless `MEMCLI_OFFLINE` is set.
    """
    require("semantic")
    with _loading:
        loaded = _load(model_name(model))

    def embed(texts: Sequence[str]) -> list[list[float]]:
        whole = [text[:_LONGEST_TEXT].encode(errors="replace").decode() for text in texts]
        vectors = loaded.embed(whole, batch_size=16)
        return [(vector / (float(vector @ vector) ** 0.5 or 1)).tolist() for vector in vectors]

    return embed


def model_name(model: str | None) -> str:
    """Return the name that a model's vectors are stored under, the same from any folder."""
    folder = expanded(model or "")
    return str(folder.resolve()) if model and os.path.isdir(folder) else model or DEFAULT_MODEL  # noqa: PTH112


@cache
def _load(name: str) -> Any:
    from fastembed import TextEmbedding

    models = str(cache_folder() / "models")
    try:
        if Path(name).is_dir():
            return _from_folder(Path(name))
        if not _HUB_NAME.fullmatch(name):
            raise ValueError(f"it is neither a folder nor a hub name, such as {DEFAULT_MODEL}")
        # fastembed knows where the ONNX copies of these are, and how each is to be pooled.
        known = {each["model"].lower() for each in TextEmbedding.list_supported_models()}
        if name.lower() in known:
            return TextEmbedding(name, models, local_files_only=is_offline())
        return _from_folder(_from_hub(name))
    except Exception as error:  # The runtime, the tokenizer and the hub share no base class.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InvalidError(f"The embedding model {name!r} cannot be loaded: {cause}.") from error


def _from_hub(name: str) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    for file in _MODEL_FILES:
        if isinstance(cached := try_to_load_from_cache(name, file), str):
            folder = Path(cached.removesuffix(file))
            if (folder / "tokenizer.json").exists():
                return folder
    if is_offline():
        raise ValueError("it is not cached, and MEMCLI_OFFLINE forbids a download")
    return Path(snapshot_download(name, allow_patterns=["*.json", *_MODEL_FILES]))


def _from_folder(folder: Path) -> Any:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    file = next((file for file in _MODEL_FILES if (folder / file).is_file()), None)
    if file is None:
        raise ValueError(f"it has no {' or '.join(_MODEL_FILES)}")
    name = str(folder)
    if name not in {each["model"] for each in TextEmbedding.list_supported_models()}:
        by_first_token = _settings(folder / "1_Pooling/config.json").get("pooling_mode_cls_token")
        TextEmbedding.add_custom_model(
            name,
            pooling=PoolingType.CLS if by_first_token else PoolingType.MEAN,
            normalization=True,
            sources=ModelSource(hf=name),
            dim=_settings(folder / "config.json").get("hidden_size", 0),
            model_file=file,
        )
    return TextEmbedding(name, str(folder), specific_model_path=name, local_files_only=True)


def _settings(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}
