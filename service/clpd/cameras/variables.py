"""Expansion of `${VARIABLE}` references in the cameras file."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from clpd.errors import OptionError

_REFERENCE = re.compile(r"\$\{(\w+)}")
# Other programs' syntax, which would be sent to the host as a literal password. A $ inside a word,
# as in pa$$word, and URL escapes, as in %C3%A4, are literal text.
_UNSUPPORTED_REFERENCE = re.compile(
    r"""
      \$[{(]                    # ${NAME:-default}, an unclosed ${NAME, and $(NAME)
    | (?<![^\W_]|\$)\$[A-Za-z_] # $NAME
    | \{\s*[A-Z][A-Z0-9_]+\s*}  # {NAME} and {{ NAME }}
    | %(?![0-9A-F]{2})[A-Z][A-Z0-9_]+%
    """,
    re.VERBOSE,
)


def expand_variables(value: Any, environment: Mapping[str, str], keys: tuple[str, ...] = ()) -> Any:
    """Return parsed TOML with each `${VARIABLE}` replaced, and percent-encoded inside a URL.

    Args:
        value: A table, an array or a scalar.
        environment: The variables' values.
        keys: The path of `value` in the document.

    Raises:
        OptionError: A reference is malformed, or its variable is unset or has a control character.
    """
    if isinstance(value, dict):
        return {
            key: expand_variables(item, environment, (*keys, key)) for key, item in value.items()
        }
    if isinstance(value, list):
        return [
            expand_variables(item, environment, (*keys, str(index)))
            for index, item in enumerate(value)
        ]
    if not isinstance(value, str):
        return value

    location, literal_text = ".".join(keys), _REFERENCE.sub(" ", value)
    if _UNSUPPORTED_REFERENCE.search(literal_text) or any(
        name in environment for name in re.findall(r"\$(\w{2,})", literal_text)
    ):
        raise OptionError(
            f"{location}: write a variable as ${{NAME}}, with the braces; if this is literal "
            "text, put it in a variable"
        )

    def replace_reference(match: re.Match[str]) -> str:
        if not (text := environment.get(match[1])):
            raise OptionError(f"{location}: the variable {match[1]} is not set")
        if re.search(r"[\0-\x1f]", text):
            raise OptionError(
                f"{location}: the variable {match[1]} contains a line break or a control character"
            )
        if keys[-1] != "url":
            return text
        return _encode_url_part(value[: match.start()], text, value[match.end() :])

    return _REFERENCE.sub(replace_reference, value)


def _encode_url_part(prefix: str, text: str, suffix: str) -> str:
    """Percent-encode `text` where it is a credential or a parameter's value."""
    if prefix.endswith("://") and suffix.startswith("@"):  # user:password in one variable
        return quote(text, safe=":")
    is_credential = prefix and re.match(r"[^/]*@", suffix)
    return quote(text, safe="") if is_credential or prefix.endswith("=") else text
