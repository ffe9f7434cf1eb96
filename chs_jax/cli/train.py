"""chs train"""

import argparse
import contextlib
import json
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import jax

from chs_jax.config.loading import load_config
from chs_jax.training import hosts
from chs_jax.training.loop import train
from tfds_builders.errors import InputError

log = logging.getLogger(__name__)


def run(flags: argparse.Namespace) -> None:
    hosts.join(flags.coordinator, flags.hosts, flags.host)  # Before anything else touches JAX.
    config = load_config(flags.config, flags.overrides)
    with _among_other_hosts() if jax.process_count() > 1 else contextlib.nullcontext():
        results = train(config, flags.workdir or Path("runs") / Path(flags.config).stem)
    if hosts.is_leader():
        print(json.dumps(results))


@contextlib.contextmanager
def _among_other_hosts() -> Iterator[None]:
    if not hosts.is_leader():
        logging.getLogger("chs_jax").setLevel(logging.WARNING)
    standard_output = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The collectives' library greets on standard output.
    try:
        yield
    except InputError:  # Every host has it.
        raise
    except Exception:
        log.exception("Training failed here, or another host has died. Start the job again to resume.")
        os._exit(1)  # An orderly exit would wait for hosts that are dead or blocked.
    finally:
        os.dup2(standard_output, sys.stdout.fileno())
