import os
import sys

import jax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chs_jax import InputError
from chs_jax.training.devices import gpu_share
from tests.helpers import finish, save_image, tiny_flags, write


@given(st.integers(1, 3), st.integers(1, 4), st.integers(1, 3), st.booleans())
def test_every_gpu_is_opened_by_exactly_one_process(nodes, processes, gpus_each, confined):
    on_node = [tuple(f"{node}:{gpu}" for gpu in range(processes * gpus_each)) for node in range(nodes)]
    seen = [gpus[rank::processes] if confined else gpus for rank in range(processes) for gpus in on_node]
    opened = [[gpus[ordinal] for ordinal in gpu_share(seen, host)] for host, gpus in enumerate(seen)]
    assert sorted(gpu for own in opened for gpu in own) == sorted(gpu for gpus in on_node for gpu in gpus)
    assert set(map(len, opened)) == {gpus_each}


@pytest.mark.parametrize("seen", [[("a",), ("a",)], [("a", "b"), ("b", "c")]])
def test_gpus_that_cannot_be_divided_are_refused(seen):
    with pytest.raises(InputError, match="cannot divide"):
        gpu_share(seen, 0)


def test_a_gpu_plugin_that_fails_stops_training_unless_the_cpu_was_chosen(launch, tmp_path):
    write(tmp_path / "jax_plugins/failing/__init__.py", "def initialize(): raise RuntimeError('the driver is too old')")
    flags, path = tiny_flags(tmp_path / "run", epochs=1), os.pathsep.join([str(tmp_path), *sys.path])
    ((_, errors),) = finish(launch([flags], PYTHONPATH=path, JAX_PLATFORMS=""), status=1)
    assert "the driver is too old" in errors.splitlines()[-1]
    assert "JAX_PLATFORMS=cpu" in errors.splitlines()[-1]
    assert not (tmp_path / "run").exists()
    finish(launch([flags], PYTHONPATH=path, JAX_PLATFORMS="cpu"))


def test_a_platform_that_is_asked_for_and_missing_is_explained(launch, tmp_path):
    ((_, errors),) = finish(launch([tiny_flags(tmp_path)], JAX_PLATFORMS="rocm"), status=1)
    assert errors.startswith("error: JAX could not start its devices")


def test_a_tpu_runtime_that_fails_stops_training(chs, tmp_path, monkeypatch):
    jax.devices()  # So that JAX itself never loads this empty runtime.
    write(tmp_path / "libtpu/__init__.py", "")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("chs_jax.training.launchers._tpu_pod", lambda: None)  # It would ask the metadata service.
    monkeypatch.setattr("chs_jax.training.devices._cpu_was_chosen", lambda: False)
    assert "The TPU runtime is installed, but did not start" in chs(*tiny_flags(tmp_path / "run")).err


WITHOUT_PRIVATE_MODULES = """
import builtins, sys

def public_only(name, globals=None, locals=None, fromlist=(), level=0, original=builtins.__import__):
    is_ours = (globals or {}).get("__name__", "").startswith(("chs_jax", "tfds_builders"))
    if is_ours and fromlist and "._" in name:  # NumPy's C code imports on our behalf, without a `from`.
        raise ImportError(f"{name} has moved")
    return original(name, globals, locals, fromlist, level)

builtins.__import__ = public_only
from chs_jax.cli import main
sys.exit(main())
"""


def test_without_the_libraries_private_modules_one_machine_still_trains_and_counts(launch, tmp_path):
    program, picture = write(tmp_path / "chs.py", WITHOUT_PRIVATE_MODULES), str(save_image(tmp_path / "a.png"))
    finish(launch([tiny_flags(tmp_path / "run", epochs=1)], program=program))
    predict = ["predict", picture, f"--model={tmp_path / 'run'}"]
    finish(launch([predict], program=program))
    ((_, errors),) = finish(launch([[*predict, "--precision=int8"]], program=program), status=1)
    assert "Leave the precision at auto" in errors
