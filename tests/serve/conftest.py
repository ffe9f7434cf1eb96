import pytest

from benchmarks.serving import serving


@pytest.fixture(scope="session")
def address(untrained):
    """Of a real `chs serve`."""
    pytest.importorskip("fastapi")
    with serving(f"--model={untrained}", "--precision=float32", "--allow-host=Counter.example") as (address, _):
        yield address
