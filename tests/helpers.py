import contextlib
import csv
import json
import logging
import struct
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import jax
import numpy as np
from PIL import Image
from tensorboardX.proto.event_pb2 import Event

from benchmarks import survival
from chs_jax.model.variables import variable_shapes
from tfds_builders.common.sources import SourceFile
from tfds_builders.generated_crowds.scenes import draw_scene, scatter_people

ROOT = Path(__file__).parents[1]
EXPECTED = np.load(ROOT / "tests" / "reference" / "expected.npz")
# The oracle's names for the heads.
ORACLE_HEADS = {"conv": "conv", "transformer": "tran"}

TINY_NETWORK = {
    "encoder": "vgg16_bn",
    "stride": 4,
    "encoder_widths": (4, 4, 8, 8, 8),
    "encoder_depths": (1, 1, 1, 1, 1),
    "head_depth": 1,
    "feedforward_width": 8,
    "regressor_widths": (8,),
}
# Turns the demo into a run of a few seconds.
TINY_RUN = {
    **{f"model.{key}": str(value) for key, value in TINY_NETWORK.items()},
    "data.datasets": "generated_crowds/tiny",
    "data.crop": "32",
    "batch_size": "4",
    "epochs": "8",
    "eval_every_epochs": "2",
}


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


def tiny_flags(workdir, **changes):
    overrides = TINY_RUN | {key.replace("__", "."): value for key, value in changes.items()}
    return ["--config=demo", f"--workdir={workdir}", *(f"--config.{key}={value}" for key, value in overrides.items())]


@contextlib.contextmanager
def compilations():
    """JAX's message for each program that any thread compiles meanwhile."""
    messages = []

    def note(record):
        if record.getMessage().startswith("Compiling"):
            messages.append(record.getMessage())

    handler = logging.Handler()
    handler.emit = note
    logging.getLogger("jax").addHandler(handler)
    jax.config.update("jax_log_compiles", True)
    try:
        yield messages
    finally:
        jax.config.update("jax_log_compiles", False)
        logging.getLogger("jax").removeHandler(handler)


def random_variables(network):
    """Untrained, and made without a compilation. Biases well above zero keep every ReLU alive."""
    rng = np.random.default_rng(0)

    def draw(path, leaf):
        is_signed = path[-1].key == "kernel" and path[-2].key != "output"
        return rng.uniform(*((-0.3, 0.3) if is_signed else (0.5, 1)), leaf.shape).astype(np.float32)

    return jax.tree.map_with_path(draw, variable_shapes(network))


def logged(workdir):
    """Each TensorBoard tag's values."""
    tags = {}
    for path in sorted((workdir / "tensorboard").iterdir()):
        data, start = path.read_bytes(), 0
        while start < len(data):
            (length,) = struct.unpack_from("<Q", data, start)
            for value in Event.FromString(data[start + 12 : start + 12 + length]).summary.value:
                tags.setdefault(value.tag, []).append(value.simple_value)
            start += length + 16
    return tags


def finish(processes, status=0):
    """Each process's standard output and standard error."""
    outputs = [process.communicate(timeout=300) for process in processes]
    assert [process.returncode for process in processes] == [status] * len(processes), outputs
    return outputs


def results(workdir):
    return json.loads((workdir / "results.json").read_text())


def assert_same_end(workdir, unbroken):
    assert survival.final_state(workdir) == survival.final_state(unbroken)


def relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual, np.float64) - expected) / np.linalg.norm(expected)


def crowd(people=40, size_wh=(256, 192), seed=99):
    """A generated scene that no model here was trained on, and its people."""
    rng = np.random.default_rng(seed)
    points_xy = scatter_people(rng, size_wh, people)
    return draw_scene(rng, size_wh, points_xy), points_xy


def save_image(path, size_wh=(64, 48), orientation=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    crowd(3, size_wh)[0].save(path, exif=exif)
    return path


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(as_bytes(content))
    return path


def as_bytes(content):
    if isinstance(content, dict | list):
        content = json.dumps(content)
    return content.encode() if isinstance(content, str) else content


def source_file(name, content):
    return SourceFile(PurePosixPath(name), "", lambda: as_bytes(content))


def save_crowd(name, people=40):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    crowd(people)[0].save(name, "PNG")
    return name


def read_csv(name):
    return list(csv.DictReader(Path(name).read_text(encoding="utf-8").splitlines(keepends=True)))
