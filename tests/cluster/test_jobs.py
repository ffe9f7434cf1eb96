"""Several hosts, real launchers, and a bucket."""

import json
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
from etils import epath

from chs_jax.weights.checkpoint import saved_steps
from tests.helpers import ROOT, crowd, finish, results, tiny_flags

PROGRAM = ROOT / "tests" / "cluster" / "chs_on_bucket.py"
RUN = epath.Path("gs://bkt/run")


@pytest.fixture
def start(monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    jobs = []

    def start(launcher, flags):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        jobs.append(subprocess.Popen([*launcher, sys.executable, PROGRAM, *flags], stdin=subprocess.DEVNULL, **pipes))
        return jobs[-1]

    yield start
    for job in jobs:
        job.terminate()
        job.communicate()


def test_a_job_that_is_killed_inside_a_save_resumes_exports_and_counts(start, mpirun, bucket, chs, tmp_path):
    flags, saving, killed = tiny_flags(RUN, data__cache="gs://bkt/cache"), threading.Event(), threading.Event()

    def hold_the_last_save(action, name):
        if action == "write" and name == "run/checkpoints/18/record/metadata":
            saving.set()
            killed.wait()
            return 503
        return None

    bucket.before = hold_the_last_save
    job = start([*mpirun, "-n", "2"], flags)
    while not saving.wait(0.1):
        assert job.poll() is None, job.communicate()
    for host in psutil.Process(job.pid).children():
        host.kill()
    job.communicate()
    killed.set()
    bucket.mend()
    assert bucket.names("checkpoints/18/")
    last_whole = saved_steps(RUN)[-1]
    assert last_whole < 18

    ((output, errors),) = finish([start([*mpirun, "-n", "2"], flags)])
    assert f"Resuming {RUN} at step {last_whole}" in errors
    assert "2 x cpu" in errors
    assert json.loads(output) == results(RUN)
    (scored,) = chs("evaluate", *flags[:1], *flags[2:], f"--model={RUN}/model", "--json").lines
    assert scored["mae"] == pytest.approx(results(RUN)["mae"], rel=1e-5)
    crowd()[0].save(tmp_path / "a.png")
    assert chs("predict", tmp_path / "a.png", f"--model={RUN}", "--json").lines[0]["count"] > 0


@pytest.mark.parametrize(("launcher", "tasks"), [("mpirun5", ["-n", "2"]), ("srun", ["--ntasks-per-node=1"])])
def test_a_launcher_s_processes_train_as_one(start, request, tmp_path, launcher, tasks):
    ((output, errors),) = finish([start([*request.getfixturevalue(launcher), *tasks], tiny_flags(tmp_path, epochs=2))])
    assert "2 x cpu" in errors
    assert json.loads(output) == results(tmp_path)


def test_a_cancelled_slurm_job_saves(start, srun, tmp_path):
    job = start([*srun, "--job-name=cancelled"], tiny_flags(tmp_path, epochs=10_000))
    while not saved_steps(epath.Path(tmp_path)):
        assert job.poll() is None, job.communicate()
        time.sleep(0.1)
    subprocess.run(["scancel", "--name=cancelled"], check=True)
    errors = job.communicate()[1]
    assert f"Stopped and saved at step {saved_steps(epath.Path(tmp_path))[-1]}" in errors


def test_the_others_wait_while_the_leader_prepares_for_45_seconds(launch, bucket, tmp_path):
    delays = [45]
    bucket.before = lambda action, name: time.sleep(delays.pop()) if "array_record" in name and delays else None
    finish(launch([tiny_flags(tmp_path, data__cache="gs://bkt/cache", epochs=1)] * 2, program=PROGRAM))
    assert not delays


@pytest.mark.parametrize(
    ("action", "refused", "message"),
    [
        ("write", "config.json", "error on host 0: Could not use gs://bkt/run"),
        ("write", "checkpoints/.*/weights", "error on host 0: Could not save a checkpoint"),
        # Host 0 is then waiting in the step's all-reduce.
        ("read", r"^cache1/.*/1\.0\.0/.*array_record", "error on host 1: Could not use gs://bkt/cache1/"),
    ],
)
def test_an_http_error_on_one_host_ends_all_with_its_message(launch, bucket, action, refused, message):
    bucket.fail(action, refused)
    flags = [tiny_flags(RUN, data__cache=f"gs://bkt/cache{host}") for host in (0, 1)]
    for _, errors in finish(launch(flags, program=PROGRAM), status=1):
        assert message in errors
        assert "Traceback" not in errors, errors


def test_sigterm_stops_a_run_whose_log_hangs(launch, bucket):
    released = threading.Event()
    bucket.before = lambda action, name: "tensorboard" in name and released.wait() and 403
    (trainer,) = launch([tiny_flags(RUN, epochs=10_000, log_every_steps=1)], program=PROGRAM)
    while not bucket.names(r"checkpoints/\d+/commit"):
        assert trainer.poll() is None
        time.sleep(0.1)
    trainer.send_signal(signal.SIGTERM)
    assert "Stopped and saved" in finish([trainer], status=130)[0][1]
    released.set()


def wait_for_checkpoint(workdir, processes, after=0):
    while max(saved_steps(epath.Path(workdir)), default=0) <= after:
        assert all(process.poll() is None for process in processes)
        time.sleep(0.02)


def test_a_job_outlives_a_signal_and_a_dead_host_and_resumes_on_other_devices(launch, tmp_path, chs):
    flags = tiny_flags(tmp_path, checkpoint_minutes=0.002, eval_every_epochs=1000, model__dropout=0, epochs=120)
    processes = launch([flags] * 2, devices=2)
    wait_for_checkpoint(tmp_path, processes)
    processes[1].send_signal(signal.SIGTERM)
    outputs = finish(processes, status=130)
    stopped_at = saved_steps(epath.Path(tmp_path))[-1]
    assert all(f"Stopped and saved at step {stopped_at}" in errors for _, errors in outputs)

    leader, other = launch([flags] * 2, devices=2)
    wait_for_checkpoint(tmp_path, [leader, other], after=stopped_at)
    other.kill()
    leader.communicate(timeout=120)
    assert leader.returncode != 0

    resumed = chs(*flags)
    assert "Resuming" in resumed.err
    assert resumed.lines[0]["checkpoint"]["epoch"] == 120
