"""Kills a training run again and again, and compares its end with an unbroken run's: python -m benchmarks.survival"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from etils import epath

from chs_jax.weights.checkpoint import read_infos, saved_steps
from chs_jax.weights.workdir import CHECKPOINTS

MAIN = Path(__file__).parents[1] / "main.py"


def start(flags: Sequence[str], workdir: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, str(MAIN), *flags, f"--workdir={workdir}"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def kill_once(flags: Sequence[str], workdir: Path, rng: random.Random, *, during_save: bool) -> bool:
    """Lets the run get past its last checkpoint, then sends SIGKILL. Returns whether a save was cut short."""

    def saving() -> bool:
        return any(not path.name.isdigit() for path in (workdir / CHECKPOINTS).glob("*"))

    steps_before = saved_steps(epath.Path(workdir))
    process = start([*flags, "--config.checkpoint_minutes=0.002"], workdir)
    while saved_steps(epath.Path(workdir))[-1:] == steps_before[-1:] or (during_save and not saving()):
        if process.poll() is not None:
            raise RuntimeError(f"The run ended with status {process.returncode} before it could be killed.")
        time.sleep(0.002)
    time.sleep(rng.uniform(0, 0.02 if during_save else 0.4))
    process.kill()
    process.wait()
    return saving()


def final_state(workdir: epath.PathLike) -> tuple[dict[str, int], str]:
    """Checksums of every parameter, statistic and optimiser moment, and the results."""
    return read_infos(epath.Path(workdir))[-1].checksums, epath.Path(workdir, "results.json").read_text()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills, flags, rng = parser.parse_args().kills, ["--config=demo"], random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        unbroken, broken = Path(folder, "unbroken"), Path(folder, "broken")
        start(flags, unbroken).wait()
        cut_saves = sum(kill_once(flags, broken, rng, during_save=kill % 2 == 1) for kill in range(kills))
        start(flags, broken).wait()
        same = final_state(broken) == final_state(unbroken)
    print(f"{kills} kills, {cut_saves} of them during a save: the end is {'identical' if same else 'DIFFERENT'}")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
