"""Flags generated from pydantic models, so that each name and its help are defined once."""

import argparse
import os
from importlib.util import find_spec
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from clpd.detection.options import parse_options
from clpd.errors import UnavailableError
from clpd.models.settings import ModelSettings

type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]


class _StoreOnce(argparse.Action):
    """Reject a repeated flag, whose earlier value argparse would silently discard."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        value: Any,
        flag: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest, value) != value:
            parser.error(f"{flag} is given twice")
        setattr(namespace, self.dest, value)


def add_flags(parser: argparse.ArgumentParser, model: type[BaseModel], *field_names: str) -> None:
    """Add a flag for each field of `model`, or only for `field_names`.

    Values remain strings and omitted flags remain absent: `model` validates and supplies defaults.
    """
    for name, field in model.model_fields.items():
        if field_names and name not in field_names:
            continue
        help_text, default = field.description or "", field.default
        keywords: dict[str, Any] = {"metavar": name.rpartition("_")[2].upper()}
        if field.annotation is bool:
            keywords = {"action": "store_true"}
        elif default is not None and default not in ([], ""):
            help_text += f" Default: {default}."
        if name in ("ignore", "region"):
            keywords["action"] = "append" if name == "ignore" else _StoreOnce
        if get_origin(field.annotation) is Literal:
            keywords["metavar"] = "|".join(map(str, get_args(field.annotation)))
        flag = "--" + name.replace("_", "-")
        parser.add_argument(flag, default=argparse.SUPPRESS, help=help_text, **keywords)


def get_flag_values(arguments: argparse.Namespace, model: type[BaseModel]) -> dict[str, Any]:
    """Return the unvalidated values of those fields of `model` that the command line sets."""
    return {name: value for name, value in vars(arguments).items() if name in model.model_fields}


def parse_flags[Model: BaseModel](arguments: argparse.Namespace, model: type[Model]) -> Model:
    """Validate the flags generated from `model`. Raises OptionError for an invalid value."""
    return parse_options(model, get_flag_values(arguments, model))


def load_model_settings(arguments: argparse.Namespace) -> ModelSettings:
    """Combine --model, --device and --runtime with their environment variables."""
    return ModelSettings.load(os.environ, get_flag_values(arguments, ModelSettings))


def require_extra(extra: str, *module_names: str) -> None:
    """Raise UnavailableError, naming `extra`, unless all of `module_names` are installed."""
    if not all(map(find_spec, module_names)):
        raise UnavailableError.for_extra(extra)
