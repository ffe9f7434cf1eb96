"""Every command's flags. Imports nothing heavy, so that `--help` answers at once."""

import argparse
from collections.abc import Sequence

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
    if rest and rest[0].startswith("-") and rest[0] not in ("-h", "--help"):
        rest.insert(0, "train")
    flags = parser.parse_args(rest)
    if overrides and "config" not in flags:
        parser.error(f"{flags.command} takes no config")
    flags.overrides = overrides
    return flags


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="chs", description="Count people with CHS-Net. Without a command, train.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False)

    _train_flags(command("train", "prepare the data, train or resume, and score the test split"))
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
