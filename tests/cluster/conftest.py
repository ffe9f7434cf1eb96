"""These tests run only through tests/cluster/isolated."""

import os
import shutil
import subprocess
import threading
import time
from pathlib import Path

import pytest

collect_ignore_glob = [] if "CHS_TEST_ISOLATED" in os.environ else ["test_*.py"]


@pytest.fixture(scope="session", autouse=True)
def _server():
    from tests.cluster import chs_on_bucket
    from tests.cluster.bucket import Bucket

    interfaces = subprocess.check_output(["ip", "-brief", "link", "show", "up"], text=True).splitlines()
    assert [line.split()[0] for line in interfaces] == ["lo"], "Run these tests through tests/cluster/isolated."
    server = Bucket(port=0)
    address = f"http://127.0.0.1:{server.server_port}"
    os.environ |= {
        **dict.fromkeys(["STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"], address),
        "CLOUD_STORAGE_EMULATOR_ENDPOINT": address,
        "TENSORSTORE_GCS_BACKEND": "gcs",
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
        "GOOGLE_CLOUD_PROJECT": "none",
        "FSSPEC_GCS": '{"token": "anon"}',
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "NO_GCE_CHECK": "true",
        "TPU_SKIP_MDS_QUERY": "1",
        **dict.fromkeys(["no_proxy", "NO_PROXY"], "127.0.0.1,localhost"),
        "CHS_TEST_RENEWAL_SECONDS": "1",
    }
    import fsspec.config

    fsspec.config.set_conf_env(fsspec.config.conf)  # It read the environment when it was imported.
    chs_on_bucket.adapt()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


@pytest.fixture
def bucket(_server):
    yield _server
    _server.mend()
    _server.objects.clear()


def missing(reason):
    (pytest.fail if "CHS_TEST_EVERYTHING" in os.environ else pytest.skip)(reason)


def program(name):
    return shutil.which(name) or missing(f"needs {name}")


@pytest.fixture
def mpirun(monkeypatch):
    monkeypatch.setenv("OMPI_MCA_oob_tcp_if_include", "lo")
    return [program("mpirun"), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]


@pytest.fixture
def mpirun5(mpirun):
    path = os.environ.get("CHS_TEST_MPIRUN5") or missing("set CHS_TEST_MPIRUN5 to the mpirun of Open MPI 5")
    library = os.path.realpath(f"{path}/../../lib/libmpi.so.40")
    return [path, *mpirun[1:], "-x", f"MPI4PY_LIBMPI={library}"]


@pytest.fixture(scope="session")
def srun(tmp_path_factory):
    """A real Slurm of two nodes, each with four files that it takes for GPUs."""
    folder = tmp_path_factory.mktemp("slurm")
    if Path("/proc/self/uid_map").read_text().split()[-1] == "1":  # Root only within a user namespace.
        missing("Slurm's daemons need root")
    port = 6800 + 10 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    nodes = {"127.0.0.1": port + 1, "127.0.0.2": port + 2}
    settings = f"""
        ClusterName=test SlurmctldHost=localhost SlurmctldPort={port}
        SlurmUser=root AuthType=auth/none CredType=cred/none
        ProctrackType=proctrack/pgid TaskPlugin=task/none MpiDefault=none SlurmdParameters=config_overrides
        SelectType=select/cons_tres SelectTypeParameters=CR_CPU GresTypes=gpu
        StateSaveLocation={folder} SlurmdSpoolDir={folder}/%n
        SlurmctldPidFile={folder}/pid SlurmdPidFile={folder}/%n.pid
        FirstJobId={port}
    """.split()
    settings += [f"NodeName={name} Port={own} CPUs=4 Gres=gpu:4" for name, own in nodes.items()]
    (folder / "slurm.conf").write_text("\n".join([*settings, "PartitionName=all Nodes=ALL Default=YES\n"]))
    (folder / "gres.conf").write_text("Name=gpu Flags=nvidia_gpu_env File=/dev/null,/dev/zero,/dev/full,/dev/random\n")
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    commands = [[program("slurmctld"), "-D"], *([program("slurmd"), "-D", "-N", name] for name in nodes)]
    daemons = [subprocess.Popen(command) for command in commands]
    try:
        while subprocess.getoutput("sinfo --noheader --format='%D %t'") != "2 idle":
            assert all(daemon.poll() is None for daemon in daemons)
            time.sleep(0.2)
        yield ["srun", "--nodes=2"]
    finally:
        for daemon in daemons:
            daemon.terminate()
            daemon.wait()
