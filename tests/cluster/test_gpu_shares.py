"""Which GPUs each process would open, under real launchers and a driver that only lists them."""

import os
import subprocess
import sys

import pytest

from tests.cluster.conftest import program
from tests.helpers import finish, write

# Each node has four GPUs. As in the real driver, CUDA_VISIBLE_DEVICES picks from them and renumbers them.
DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static const char *setting(const char *name, const char *otherwise) { return getenv(name) ? getenv(name) : otherwise; }
static const char *visible() { return setting("CUDA_VISIBLE_DEVICES", "0,1,2,3"); }
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = (strlen(visible()) + 1) / 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) {
  snprintf(uuid, 16, "%s:%c", setting("SLURMD_NODENAME", "localhost"), visible()[2 * device]);
  return 0;
}
"""
PROBE = r"""
import os, sys
import jax
from chs_jax.cli.flags import parse_flags
from chs_jax.training import devices, hosts, launchers

flags = parse_flags(["--config=demo", *sys.argv[1:]])
launchers.connect(flags.coordinator, flags.hosts, flags.host)
devices._share_gpus()
names = [bytes.fromhex(uuid).strip(b"\0").decode() for uuid in devices.visible_gpus()]
own = [names[int(ordinal)] for ordinal in jax.config.values["jax_cuda_visible_devices"].split(",")]
shares = hosts.gather("+".join(own))
if hosts.is_leader():
    print(*shares)
"""


@pytest.fixture
def probe(tmp_path, monkeypatch):
    source = write(tmp_path / "driver.c", DRIVER)
    subprocess.run([program("cc"), "-shared", "-fPIC", source, "-o", tmp_path / "libcuda.so.1"], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":"))
    for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    return write(tmp_path / "probe.py", PROBE)


def shares(nodes, groups):
    return ["+".join(f"{node}:{gpu}" for gpu in group) for node in nodes for group in groups.split()]


@pytest.mark.parametrize(
    ("launcher", "flags", "groups"),
    [
        ("srun", "--ntasks-per-node=1 --gpus-per-node=4", "0123"),
        ("srun", "--ntasks-per-node=2 --gpus-per-task=1", "0 1"),
        ("srun", "--ntasks-per-node=2 --gpus-per-node=4", "01 23"),
        ("mpirun", "-n 4", "0 1 2 3"),
        ("mpirun5", "-n 2", "01 23"),
    ],
)
def test_under_a_launcher_each_gpu_has_one_process(request, probe, launcher, flags, groups):
    command = [*request.getfixturevalue(launcher), *flags.split(), sys.executable, probe]
    nodes = ["127.0.0.1", "127.0.0.2"] if launcher == "srun" else ["localhost"]
    assert subprocess.check_output(command, text=True, timeout=200).split() == shares(nodes, groups)


def test_with_the_coordinator_flag_too(launch, probe):
    (output, _), _ = finish(launch([[]] * 2, program=probe, JAX_PLATFORMS="", CUDA_VISIBLE_DEVICES="1,3"))
    assert output.split() == shares(["localhost"], "1 3")
