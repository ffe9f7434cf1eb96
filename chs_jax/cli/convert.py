"""chs convert"""

import argparse

from chs_jax.weights.authors import authors_network, authors_variables
from chs_jax.weights.folder import Model, write_model
from chs_jax.weights.porting import read_state_dict
from tfds_builders.common.errors import InputError


def run(flags: argparse.Namespace) -> None:
    if flags.out.exists() and (not flags.out.is_dir() or any(flags.out.iterdir())):
        raise InputError(f"{flags.out} already exists. Give a new or empty folder as --out.")
    network = authors_network(flags.stride)
    variables = authors_variables(network, read_state_dict(flags.checkpoint), str(flags.checkpoint))
    write_model(Model(network, variables), flags.out)
    print(flags.out)
