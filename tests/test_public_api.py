"""The names that `clpd` exports, their types, and what importing them loads."""

import inspect
import re
import subprocess
import sys
import typing
from annotationlib import Format, get_annotations

import pytest

import clpd
from clpd.detection.options import Options, RedactOptions
from clpd.video.options import WatchOptions

INTERNAL_MEMBERS = {"run_each", "scheduler"}


def iter_annotations(value):
    """Yield the source text of the annotations that a user of `value` encounters."""
    if isinstance(value, property):
        value = value.fget
    if inspect.isfunction(value) and value.__module__.startswith("clpd"):
        for signature in typing.get_overloads(value) or [value]:
            yield from get_annotations(signature, format=Format.STRING).values()
    elif inspect.isclass(value):
        for base in (base for base in value.__mro__ if base.__module__.startswith("clpd")):
            fields = get_annotations(base, format=Format.STRING)
            yield from (text for name, text in fields.items() if not name.startswith("_"))
            for name, member in vars(base).items():
                if name == "__init__" or not (name.startswith("_") or name in INTERNAL_MEMBERS):
                    yield from iter_annotations(member)


def test_every_class_in_a_public_signature_is_exported():
    exports = [getattr(clpd, name) for name in clpd.__all__]
    text = " ".join(annotation for value in exports for annotation in iter_annotations(value))
    classes = {
        name
        for module_name, module in list(sys.modules.items())
        if module_name.startswith("clpd.")
        for name, value in vars(module).items()
        if inspect.isclass(value) and value.__module__ == module_name
    }
    used_classes = classes & set(re.findall(r"(?<![.\w])\w+", text))
    assert {"Line", "Candidate", "Timing", "PlateEvent"} <= used_classes
    assert used_classes - {"Result"} <= set(clpd.__all__)  # the type parameter of Outcome


@pytest.mark.parametrize(
    ("arguments_name", "options_type"),
    [
        ("DetectArguments", Options),
        ("RedactArguments", RedactOptions),
        ("WatchArguments", WatchOptions),
    ],
)
def test_typed_arguments_match_validated_options(arguments_name, options_type):
    assert getattr(clpd, arguments_name).__optional_keys__ == options_type.model_fields.keys()


def test_clients_do_not_import_image_libraries():
    code = "import sys; from clpd import AsyncClient, Client, ClpdError; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"cv2", "PIL", "onnxruntime", "av", "sqlalchemy"} & set(modules) == set()
