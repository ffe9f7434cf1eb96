import functools

import pytest


@pytest.fixture
def predict(chs, demo_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return functools.partial(chs, "predict", "--model", demo_run / "model", "--precision=float32")
