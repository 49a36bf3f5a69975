import pytest


@pytest.fixture
def offline(monkeypatch, tmp_path):
    """No framework reads the user's home, or reports to its makers."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    monkeypatch.setenv("DO_NOT_TRACK", "1")
