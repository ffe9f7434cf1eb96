"""chs train"""

import argparse
import json
import logging
from pathlib import Path

from chs_jax.config.loading import load_config
from chs_jax.training import hosts
from chs_jax.training.loop import train


def run(flags: argparse.Namespace) -> None:
    hosts.join(flags.coordinator, flags.hosts, flags.host)  # Before anything else touches JAX.
    config = load_config(flags.config, flags.overrides)
    if not hosts.is_leader():
        logging.getLogger("chs_jax").setLevel(logging.WARNING)
    results = train(config, flags.workdir or Path("runs") / Path(flags.config).stem)
    if hosts.is_leader():
        print(json.dumps(results))
