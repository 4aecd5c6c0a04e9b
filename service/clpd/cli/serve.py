"""`clpd serve`: run the HTTP service."""

import argparse
import os

from clpd.cli.flags import Subparsers, add_flags, get_flag_values
from clpd.server.settings import Settings, load_settings


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "serve",
        help="Run the HTTP service.",
        epilog="Each flag is also an environment variable, CLPD_<NAME>.",
    )
    add_flags(parser, Settings)
    parser.set_defaults(run=run_serve)


def run_serve(arguments: argparse.Namespace) -> None:
    settings = load_settings(os.environ, get_flag_values(arguments, Settings))
    from clpd.server.run import serve

    serve(settings)
