import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

# Before JAX is imported. The variables reach the processes that tests start, too.
if "PYTEST_XDIST_WORKER" not in os.environ:
    os.environ["CHS_TEST_SCRATCH"] = tempfile.mkdtemp(prefix="chs-tests-")
SCRATCH = Path(os.environ["CHS_TEST_SCRATCH"])
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
os.environ["TFDS_DATA_DIR"] = str(SCRATCH / "tfds")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(SCRATCH / "compiled"))
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
# Most of the tests' time is compiling, by XLA and by Python, in every process that they start.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
    os.environ["PYTHONPYCACHEPREFIX"] = sys.pycache_prefix = str(SCRATCH / "bytecode")
    sys.dont_write_bytecode = False

import filelock  # noqa: E402
import hypothesis  # noqa: E402
import pytest  # noqa: E402

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_unconfigure():
    if "PYTEST_XDIST_WORKER" not in os.environ:
        shutil.rmtree(SCRATCH, ignore_errors=True)


def pytest_collection_modifyitems(items):
    for item in items:
        if {"demo_run", "unbroken", "launch", "real_data"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@contextlib.contextmanager
def compiling_as_users_do():
    import jax

    jax.config.update("jax_disable_most_optimizations", False)
    try:
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def optimising_compiler():
    """For tests of exact numbers, and for those that compute more than they compile."""
    with compiling_as_users_do():
        yield


@pytest.fixture(scope="session")
def demo_run():
    """The workdir of a finished demo, trained once for all workers. Copy it before changing it."""
    from chs_jax.cli import main

    workdir = SCRATCH / "demo"
    with filelock.FileLock(SCRATCH / "demo.lock"), compiling_as_users_do():
        if not (workdir / "results.json").exists():
            assert main(["--config=demo", f"--workdir={workdir}"]) == 0
    return workdir


@pytest.fixture(scope="session")
def demo_counter(demo_run):
    import chs_jax

    return chs_jax.load(demo_run / "model", precision="float32")


@pytest.fixture(scope="session")
def untrained(tmp_path_factory):
    """A tiny model's folder, for tests that need a count but not a right one."""
    from chs_jax import CHSNet
    from chs_jax.weights.folder import Model, write_model
    from tests.helpers import TINY_NETWORK, random_variables
    from tfds_builders.images import ResizeRule

    network, folder = CHSNet(**TINY_NETWORK), tmp_path_factory.mktemp("untrained")
    write_model(Model(network, random_variables(network), 1000.0, ResizeRule(128), sigma=4.0), folder)
    return folder


@pytest.fixture(scope="session")
def counter(untrained):
    import chs_jax

    return chs_jax.load(untrained, precision="float32")


@pytest.fixture
def chs(capsys):
    """Runs the command in this process, and returns its status, standard output and standard error."""
    from chs_jax.cli import main
    from tests.helpers import Outcome

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit_:
            status = exit_.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The workdir of a tiny run that nothing disturbed."""
    from chs_jax.cli import main
    from tests.helpers import tiny_flags

    folder = tmp_path_factory.mktemp("unbroken")
    assert main(tiny_flags(folder)) == 0
    return folder


@pytest.fixture
def at_step(monkeypatch):
    """Arranges for something to happen, once, when a step has been taken."""
    from chs_jax.training.monitor import Monitor

    def arrange(wanted, action):
        step_done, pending = Monitor.step_done, [action]

        def watched(self, step, *rest):
            if step == wanted and pending:
                pending.pop()()
            step_done(self, step, *rest)

        monkeypatch.setattr(Monitor, "step_done", watched)

    return arrange


@pytest.fixture
def launch():
    """Starts a process for each list of flags, as hosts of one job on loopback."""
    started = []

    def start(flags_by_host, devices=1, program=Path(__file__).parents[1] / "main.py", **variables):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        count = len(flags_by_host)
        environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"} | variables
        for host, flags in enumerate(flags_by_host):
            joining = [f"--coordinator={address}", f"--hosts={count}", f"--host={host}"] if count > 1 else []
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            started.append(subprocess.Popen([sys.executable, program, *flags, *joining], env=environment, **pipes))
        return started[-count:]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture(scope="session")
def real_data():
    if "CHS_DATA_DIR" not in os.environ:
        pytest.skip("set CHS_DATA_DIR to a folder that holds ShanghaiTech/ and samples/")
    return Path(os.environ["CHS_DATA_DIR"])
