"""The host's serial time for a Part A step on 8 devices: python -m benchmarks.host_time --source=ShanghaiTech

The real loop and pipeline run on CPU devices with a step that costs nothing. Serial time is what more cores cannot
shorten: all that the loop's own thread does, and what the other threads do while they hold the GIL. py-spy samples the
latter, and needs the right to trace a process.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

from chs_jax.config.loading import load_config
from chs_jax.training import loop, parallel
from chs_jax.training.monitor import Monitor

_DEVICES = 8
# By then every image has been decoded.
_FIRST_STEP, _STEPS = 100, 1000
_SAMPLES_PER_SECOND = 500


def free_step(settings: Any, state: Any, batch: Any, constants: Any) -> Any:
    names = ("loss", "learning_rate", "people/labelled", "people/conv", "people/transformer")
    # It reads the batch, or JAX would not transfer it.
    return state, dict.fromkeys(names, 1 + batch.people[0, 0, 0] + batch.inputs[0, 0, 0, 0].astype(jnp.float32))


class Stopwatch:
    def __init__(self, samples: Path) -> None:
        self._samples = samples

    def step_done(self, step: int) -> None:
        if step == _FIRST_STEP:
            sampling = ["--gil", "--threads", "--nonblocking", "--format=raw", f"--rate={_SAMPLES_PER_SECOND}"]
            command = [str(Path(sys.executable).with_name("py-spy")), "record", f"--pid={os.getpid()}", *sampling]
            self._sampler = subprocess.Popen([*command, f"--output={self._samples}"], stdout=subprocess.PIPE, text=True)
            assert self._sampler.stdout
            self._sampler.stdout.readline()  # It has begun.
            self._start = time.thread_time()
        elif step == _FIRST_STEP + _STEPS:
            own = 1e3 * (time.thread_time() - self._start) / _STEPS
            self._sampler.send_signal(signal.SIGINT)
            self._sampler.communicate()
            stacks = [line.rsplit(maxsplit=1) for line in self._samples.read_text().splitlines()]
            others = sum(int(count) for stack, count in stacks if "run_to_end" not in stack)
            gil = 1e3 * others / _SAMPLES_PER_SECOND / _STEPS
            print(f"{own + gil:.1f} ms a step: {own:.1f} in the loop's thread, {gil:.1f} under the GIL in the others")
            raise KeyboardInterrupt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", required=True, help="ShanghaiTech")
    overrides = {"data.source": parser.parse_args().source, "encoder_weights": "random", "eval_from_epoch": "999"}
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", _DEVICES)
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(KeyboardInterrupt):
        stopwatch, step_done = Stopwatch(Path(scratch, "samples")), Monitor.step_done

        def timed_step_done(monitor: Monitor, step: int, *rest: Any) -> None:
            step_done(monitor, step, *rest)
            stopwatch.step_done(step)

        with (
            mock.patch.object(parallel, "train_step", free_step),
            mock.patch.object(Monitor, "step_done", timed_step_done),
        ):
            loop.train(load_config("sha", overrides), Path(scratch, "run"))


if __name__ == "__main__":
    main()
