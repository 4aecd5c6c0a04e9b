"""The dispatcher: parses the command line, runs a subcommand, and reports its failure.

Each subcommand module has `add_parser(subparsers)`, which registers its flags and sets `run` to a
function that takes the parsed arguments and returns the exit status. It imports heavy libraries
inside that function, so that `--help` stays fast.
"""

import argparse
import os
import sys
from contextlib import suppress

from clpd import __version__
from clpd.cli import detect, evaluate, export, redact, serve, train, watch
from clpd.common.process import tune_process
from clpd.errors import ClpdError, escape_unprintable


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="clpd", description="Detect, read and redact licence plates in images and video."
    )
    parser.add_argument("--version", action="version", version=f"clpd {__version__}")
    subparsers = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    serve.add_parser(subparsers)
    detect.add_parser(subparsers)
    redact.add_parser(subparsers)
    watch.add_parser(subparsers)
    train.add_parser(subparsers)
    evaluate.add_parser(subparsers)
    export.add_parser(subparsers)
    return parser


def main(argv: list[str] | None = None) -> int:
    """Run the subcommand that `argv` names, and return its exit status."""
    _open_closed_streams()
    arguments = build_parser().parse_args(argv)
    try:
        tune_process()
        return int(arguments.run(arguments) or 0)
    except BrokenPipeError:  # as after `| head`; the flush at exit would raise it again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ClpdError, OSError) as error:
        with suppress(OSError):
            print(f"clpd: {escape_unprintable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _open_closed_streams() -> None:
    """Python sets a closed stream to None, and the next open() would reuse its descriptor."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r"))
