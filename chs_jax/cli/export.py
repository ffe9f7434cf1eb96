"""chs export"""

import argparse
import importlib.util
from pathlib import Path

from chs_jax.cli.outputs import Output, guard_outputs
from chs_jax.replacing import replacing
from chs_jax.weights.locate import open_model
from tfds_builders.common.errors import InputError

# The file's first two fields are its format's version and its producer's name.
_BEGINNING = rb"(?s)\x08.\x12\x07chs-jax"


def run(flags: argparse.Namespace) -> None:
    if not importlib.util.find_spec("onnx"):
        raise InputError("Exporting needs the `onnx` extra: run `pip install onnx`.")
    from chs_jax.export.onnx_file import as_onnx

    guard_outputs([Output(flags.out, _BEGINNING)])
    model = open_model(flags.model).with_encoder(flags.encoder_weights)
    exported = as_onnx(model, flags.size, Path(flags.model or "bundled").name)
    with replacing(flags.out) as draft:
        draft.write_bytes(exported.SerializeToString())
    print(flags.out)
