"""Real processes on loopback."""

import json
import random

import jax
import numpy as np
import pytest
from etils import epath
from jax.flatten_util import ravel_pytree

import chs_jax
from benchmarks import survival
from chs_jax.training import launchers
from chs_jax.weights.checkpoint import read_infos, read_item
from tests.helpers import crowd, finish, relative_error, tiny_flags

# The devices draw different dropout masks for a crop when they hold different shares of the batch.
SETTINGS = {"model__dropout": 0, "epochs": 4}


def last_weights(workdir):
    return read_item(epath.Path(workdir), read_infos(epath.Path(workdir))[-1], "weights")


def test_two_hosts_with_two_devices_end_where_one_with_four_does(launch, tmp_path, chs):
    # The hosts prepare their data on separate disks.
    flags = [tiny_flags(tmp_path / "two", data__cache=tmp_path / str(host), **SETTINGS) for host in (0, 1)]
    (leader_output, _), (other_output, _) = finish(
        launch(flags, devices=2, JAX_COMPILATION_CACHE_DIR=str(tmp_path / "compiled"))
    )
    assert not list(tmp_path.glob("compiled/*"))  # A cache that only one node has can hang a job on GPUs.
    ((single_output, _),) = finish(launch([tiny_flags(tmp_path / "one", **SETTINGS)], devices=4))

    # Adam turns the rounding noise in a gradient that is truly zero, as a bias's before BatchNorm is, into steps.
    two, one = (
        [
            leaf
            for path, leaf in jax.tree.leaves_with_path(last_weights(tmp_path / run))
            if path[-1].key in ("kernel", "scale")
        ]
        for run in ("two", "one")
    )
    assert relative_error(ravel_pytree(two)[0], ravel_pytree(one)[0]) < 1e-4
    assert other_output == ""
    shared, single = json.loads(leader_output), json.loads(single_output)
    assert shared["mae"] == pytest.approx(single["mae"], rel=0.05)
    demo_data = [flag for flag in flags[0] if not flag.startswith("--workdir")]
    (on_one_host,) = chs("evaluate", *demo_data, "--model", tmp_path / "two", "--json").lines
    assert (shared["images"], shared["mae"]) == (3, pytest.approx(on_one_host["mae"], rel=1e-5))
    assert len(list((tmp_path / "two" / "tensorboard").iterdir())) == 1
    assert np.isfinite(chs_jax.load(tmp_path / "two").predict(crowd()[0]).count)


def test_a_workdir_that_is_not_shared_is_refused_at_the_start(launch, tmp_path):
    outputs = finish(launch([tiny_flags(tmp_path / str(host)) for host in (0, 1)], devices=1), status=1)
    assert all("do not share" in errors and "Traceback" not in errors for _, errors in outputs)


def test_one_host_s_error_ends_all_with_its_message(launch, tmp_path):
    flags = [tiny_flags(tmp_path), tiny_flags(tmp_path, data__datasets="shanghaitech/part_a", data__source="nowhere")]
    for _, errors in finish(launch(flags, devices=1), status=1):
        assert "error on host 1: Found no shanghaitech data in nowhere" in errors
        assert "Traceback" not in errors


@pytest.mark.slow
def test_a_run_that_is_killed_again_and_again_ends_bit_for_bit_the_same(chs, tmp_path):
    flags, rng = tiny_flags("unused", epochs=150, eval_every_epochs=30), random.Random(0)
    for during_save in (True, False, True):
        survival.kill_once(flags, tmp_path / "broken", rng, during_save=during_save)
    for run in ("broken", "unbroken"):
        assert chs(*flags, f"--workdir={tmp_path / run}").status == 0
    assert survival.final_state(tmp_path / "broken") == survival.final_state(tmp_path / "unbroken")


SLURM = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "localhost", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}


@pytest.mark.parametrize(
    ("environment", "launcher"),
    [
        ({}, None),
        (SLURM | {"SLURM_NTASKS": "8"}, None),  # A batch script that does not call srun.
        (SLURM | {"SLURM_NTASKS": "1", "SLURM_STEP_NUM_TASKS": "1"}, None),
        (SLURM | {"SLURM_NTASKS": "8", "SLURM_STEP_NUM_TASKS": "8"}, "slurm"),
        ({"OMPI_COMM_WORLD_SIZE": "1"}, None),
        ({"OMPI_COMM_WORLD_SIZE": "2"}, "mpi4py"),
        ({"OMPI_MCA_orte_hnp_uri": "1.0;tcp://127.0.0.1:1", "OMPI_COMM_WORLD_SIZE": "2"}, "ompi"),
    ],
)
def test_only_a_launcher_of_several_processes_is_joined(monkeypatch, environment, launcher):
    joined = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **settings: joined.append(settings))
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    launchers.connect()
    assert [settings["cluster_detection_method"] for settings in joined] == ([launcher] if launcher else [])


def test_half_of_the_flags_is_refused(chs):
    assert "together" in chs("--config=demo", "--hosts=2").err
