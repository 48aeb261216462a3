"""The `triton-powerset` command."""

import argparse
from collections.abc import Sequence

from triton_powerset.experiments import command as train
from triton_powerset.profiling import command as profile


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="triton-powerset")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in (("profile", profile), ("train", train)):
        options = commands.add_parser(name, help=command.SUMMARY, description=command.SUMMARY)
        command.add_options(options)
        options.set_defaults(run=command.run)
    chosen = parser.parse_args(arguments)
    try:
        chosen.run(chosen)
    except (ValueError, OSError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, f"{parser.prog}: interrupted\n")
