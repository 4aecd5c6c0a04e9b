from typing import get_type_hints

import pytest

from clpd.detection.options import (
    DetectArguments,
    Options,
    RedactArguments,
    RedactOptions,
    SearchArguments,
    SearchOptions,
)

# These also accept the forms that their validators convert.
CONVERTED = {"region", "ignore", "formats"}


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (SearchArguments, SearchOptions),
        (DetectArguments, Options),
        (RedactArguments, RedactOptions),
    ],
)
def test_typed_arguments_match_the_options(arguments, options):
    hints = get_type_hints(arguments)
    assert hints.keys() == options.model_fields.keys()
    assert not arguments.__required_keys__
    for name in hints.keys() - CONVERTED:
        assert hints[name] == options.model_fields[name].annotation, name
