"""chs train"""

import argparse
import contextlib
import json
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from chs_jax.config.loading import load_config
from chs_jax.training import hosts, launchers
from chs_jax.training.devices import start_devices
from chs_jax.training.loop import train
from chs_jax.training.resuming import resumed_settings
from chs_jax.training.stopping import Interrupted
from tfds_builders.common.buckets import storage_path


def run(flags: argparse.Namespace) -> None:
    launchers.connect(flags.coordinator, flags.hosts, flags.host)
    interruption = None
    with _only_the_leader_speaking(), hosts.failing_together():
        start_devices()
        workdir = storage_path(flags.workdir or Path("runs") / Path(flags.config).stem)
        config = load_config(flags.config, flags.overrides, resumed_settings(workdir))
        try:
            results = train(config, workdir)
        except Interrupted as agreed:  # Every host has it, so it is no failure.
            interruption = agreed
    if interruption:
        raise interruption
    if hosts.is_leader():
        print(json.dumps(results), flush=True)
        if "verdict" in results:  # Last, where the user will see it.
            print(f"\n{results['verdict']}", file=sys.stderr)


@contextlib.contextmanager
def _only_the_leader_speaking() -> Iterator[None]:
    if hosts.count() == 1:
        yield
        return
    if not hosts.is_leader():
        logging.getLogger("chs_jax").setLevel(logging.WARNING)
    standard_output = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The collectives' library greets on standard output.
    try:
        yield
    finally:
        os.dup2(standard_output, sys.stdout.fileno())
