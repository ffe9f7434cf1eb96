"""Every command's flags. Imports nothing heavy, so that `--help` answers at once."""

import argparse
import contextlib
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from chs_jax.streams import SCHEMES, STANDARD_INPUT, Source, Stream, without_secrets

_OVERRIDE = "--config."


def parse_flags(argv: Sequence[str]) -> argparse.Namespace:
    """Without a subcommand, the command is `train`. `--config.KEY=VALUE` flags end up in `overrides`."""
    parser = _parser()
    overrides, rest, words = {}, [], iter(argv)
    for word in words:
        if word.startswith(_OVERRIDE):
            key, has_value, value = word.removeprefix(_OVERRIDE).partition("=")
            overrides[key] = value if has_value else next(words, "--")
            if not has_value and overrides[key].startswith("--"):
                parser.error(f"{word} needs a value: {word}=VALUE")
        else:
            rest.append(word)
    if rest and rest[0].startswith("-") and rest[0] not in ("-h", "--help", "--version"):
        rest.insert(0, "train")
    flags = parser.parse_args(rest)
    if overrides and "config" not in flags:
        parser.error(f"{flags.command} takes no config")
    flags.overrides, flags.imports = overrides, getattr(flags, "imports", [])
    return flags


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(without_secrets(message))  # It may quote a stream's address.


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        import importlib.metadata  # As slow as all the rest of `--help`.

        print(f"chs {importlib.metadata.version('chs-jax')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="chs", description="Count people with CHS-Net. Without a command, train.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )

    _train_flags(command("train", "prepare the data, train or resume, and score the test split"))
    _predict_flags(command("predict", "count the people in pictures, videos, folders and live streams"))
    _serve_flags(command("serve", "count on a web page, and over HTTP"))
    _evaluate_flags(command("evaluate", "score a model on a labelled split"))
    _audit_flags(command("audit", "list the regions whose labels are probably wrong, and duplicate photos"))
    _prepare_flags(command("prepare", "build the TFDS data set, and print what was found in it"))
    _export_flags(command("export", "write a model as an ONNX file, which counts without JAX"))
    _convert_flags(command("convert", "turn a PyTorch checkpoint of the authors' into a model folder"))
    return parser


def _config_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", required=True, help="a config file, or the name of one that ships, such as sha")
    parser.epilog = "Change any setting with --config.KEY=VALUE, such as --config.data.source=DIR."


def _train_flags(parser: argparse.ArgumentParser) -> None:
    _config_flag(parser)
    parser.add_argument("--workdir", metavar="DIR", help="where the run is kept (default: runs/<config name>)")
    hosts = parser.add_argument_group("several hosts, where no TPU pod, Slurm or Open MPI says who they are")
    hosts.add_argument("--coordinator", metavar="ADDRESS:PORT", help="where host 0 listens")
    hosts.add_argument("--hosts", type=int, metavar="N", help="how many hosts there are")
    hosts.add_argument("--host", type=int, metavar="I", help="which one this is, from 0")


class _Once(argparse.Action):
    """Refuses a second value, which would silently replace the first."""

    def __call__(self, parser: argparse.ArgumentParser, flags: argparse.Namespace, value: Any, _: Any = None) -> None:
        if getattr(flags, self.dest) is not None:
            parser.error(f"give --{self.dest} once")
        setattr(flags, self.dest, value)


def _model_flags(parser: argparse.ArgumentParser, *, several: bool = False) -> None:
    meaning = "bundled (the default), accurate, a workdir or a model folder" + "; repeat it to compare models" * several
    parser.add_argument("--model", action="append" if several else _Once, metavar="MODEL", help=meaning)
    parser.add_argument(
        "--encoder-weights", metavar="FILE", help="a copy of a frozen encoder's weights, in place of the download"
    )
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="FILE",
        help="first run this Python file, or import this module, which registers the model's own encoder",
    )


def _counting_flags(parser: argparse.ArgumentParser, *, several: bool = False) -> None:
    _model_flags(parser, several=several)
    parser.add_argument(
        "--precision",
        choices=["auto", "float32", "bfloat16", "int8"],
        default="auto",
        help="auto uses bfloat16 where the hardware has it; float32 is exact; int8 is for CPUs",
    )


def _predict_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        type=_source,
        metavar="PATH",
        help="a picture, a video or a folder of them; or one of rtsp://..., http://..., /dev/video0 and -",
    )
    _counting_flags(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object for each picture or frame")
    parser.add_argument("--csv", type=_output(".csv", ".txt"), metavar="FILE", help="also write a table")
    parser.add_argument("--heatmaps", type=_path, metavar="DIR", help="draw heat maps; for a video, a plot as well")
    parser.add_argument("--regions", type=_path, metavar="FILE", help='count in polygons: {"name": [[x, y], ...]}')
    parser.add_argument("--points", action="store_true", help="add the people's approximate positions")
    parser.add_argument("--interval", type=_seconds, default=0, metavar="SECONDS", help="count one frame this often")
    parser.add_argument(
        "--smooth", type=_seconds, default=0, metavar="SECONDS", help="average a video's counts over about so long"
    )


def _serve_flags(parser: argparse.ArgumentParser) -> None:
    _counting_flags(parser)
    parser.add_argument("--port", type=_port, default=8000, metavar="N", help="default: 8000; 0 takes a free one")
    parser.add_argument(
        "--host",
        type=_name,
        default="127.0.0.1",
        metavar="ADDRESS",
        help="where to listen (default: this machine only)",
    )
    parser.add_argument(
        "--allow-host", action="append", default=[], metavar="NAME", help="a further name that the server goes by"
    )


def _inspection_flags(parser: argparse.ArgumentParser, default_split: str, rows: str) -> None:
    _config_flag(parser)
    parser.add_argument(
        "--split",
        choices=["train", "validation", "test", "all"],
        default=default_split,
        help=f"default: {default_split}",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--csv", type=_output(".csv"), metavar="FILE", help=f"write a row for each {rows}")
    parser.add_argument("--report", type=_output(".html", ".htm"), metavar="FILE", help="write a self-contained page")


def _evaluate_flags(parser: argparse.ArgumentParser) -> None:
    _inspection_flags(parser, "test", "image")
    _counting_flags(parser, several=True)
    parser.add_argument(
        "--submission", type=_output(".txt"), metavar="FILE", help="count NWPU's unlabelled test images"
    )


def _audit_flags(parser: argparse.ArgumentParser) -> None:
    _inspection_flags(parser, "train", "suspect")
    _counting_flags(parser)
    parser.add_argument(
        "--top", type=_positive, default=1000, metavar="N", help="how many suspects to keep (default: 1000)"
    )


def _prepare_flags(parser: argparse.ArgumentParser) -> None:
    _config_flag(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--samples", type=_path, metavar="DIR", help="draw a few images with their points and density")


def _export_flags(parser: argparse.ArgumentParser) -> None:
    _model_flags(parser)
    parser.add_argument("--size", type=_size, required=True, metavar="WIDTHxHEIGHT", help="of the pictures to count")
    parser.add_argument("--out", type=_output(".onnx"), required=True, metavar="FILE", help="the file to write")


def _convert_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=_path, help="best_model.pth, or a *_ckpt.tar")
    parser.add_argument(
        "--stride",
        type=int,
        choices=[1, 2, 4, 8, 16],
        required=True,
        help="what it was trained with, which the file does not say: 2 for Part A, 4 for Part B and QNRF",
    )
    parser.add_argument("--out", type=_path, required=True, metavar="DIR", help="the model folder to write")


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path's own raises on a name like ~draft.jpg


def _source(text: str) -> Source:
    scheme = re.match(r"(\w+)://", text)
    if scheme and scheme[1] not in SCHEMES:
        raise argparse.ArgumentTypeError(f"an address must begin with one of {', '.join(SCHEMES)}, not {scheme[1]}")
    return Stream(text) if scheme or text == STANDARD_INPUT or Stream(text).is_camera else _path(text)


def _name(text: str) -> str:
    if not text:  # A socket would take it for every address.
        raise argparse.ArgumentTypeError("the address is empty")
    return text


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**16:
        raise argparse.ArgumentTypeError(f"expected a port from 0 to 65535, not {text!r}")
    return int(text)


def _output(*suffixes: str) -> Callable[[str], Path]:
    """Insists on the ending, or `--csv a.jpg b.jpg` would destroy a photo."""

    def parse(text: str) -> Path:
        if _path(text).suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"{text!r} would be overwritten, so its name must end in {suffixes[0]}")
        return _path(text)

    return parse


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number, 1 or more, not {text!r}")
    return int(text)


def _size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"([1-9][0-9]{0,8})[xX]([1-9][0-9]{0,8})", text)):
        raise argparse.ArgumentTypeError(f"expected WIDTHxHEIGHT, such as 1280x720, not {text!r}")
    return int(sides[1]), int(sides[2])


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number of seconds, 0 or more, not {text!r}")
