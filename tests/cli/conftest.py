import functools

import pytest


@pytest.fixture
def predict(chs, untrained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return functools.partial(chs, "predict", "--model", untrained, "--precision=float32")
