"""Patterns of the plates that a user expects, such as AAA9999."""

import re
from functools import lru_cache

from clpd.text.alphabet import CONFUSABLES, CYRILLIC_TO_LATIN, extract_characters

_MAX_FORMATS, _MAX_LENGTH = 64, 16
# Spaces may group one plate's characters. Beyond these limits they more likely separate patterns:
# plates have at most 11 characters, and at most one group as long as a whole registration.
_MAX_LENGTH_WITH_SPACES, _LONG_GROUP = 11, 5
_TOKEN = re.compile(r"\[(\w+)]|(\S)")
_OTHER_SPELLING = CONFUSABLES | {digit: letter for letter, digit in CONFUSABLES.items()}
_OTHER_SCRIPT = CYRILLIC_TO_LATIN | {latin: other for other, latin in CYRILLIC_TO_LATIN.items()}
_WILDCARDS = {"A": r"[^\W\d]", "9": r"\d", "X": r"\w"}
_SEPARATORS = "-·."
Format = tuple[re.Pattern[str], ...]  # one for each character


@lru_cache(256)
def parse_formats(text: str) -> tuple[Format, ...]:
    """Parse comma-separated patterns. Raises ValueError with the remedy."""
    formats = tuple(_parse_pattern(each) for each in text.upper().split(",") if each.strip())
    if not 0 < len(formats) <= _MAX_FORMATS:
        raise ValueError(f"give 1 to {_MAX_FORMATS} patterns, separated by commas, such as AAA9999")
    return formats


def _parse_pattern(pattern: str) -> Format:
    groups = [_parse_group(group) for group in pattern.split()]
    expressions = [expression for group in groups for expression in group]
    is_too_long = len(groups) > 1 and len(expressions) > _MAX_LENGTH_WITH_SPACES
    if is_too_long or sum(len(group) >= _LONG_GROUP for group in groups) > 1:
        raise ValueError(
            "separate patterns with commas, as in AAA9999,AAA9A99. If "
            f"{pattern.strip()!r} is one pattern, write it without spaces"
        )
    if not 0 < len(expressions) <= _MAX_LENGTH:
        raise ValueError(f"a pattern has 1 to {_MAX_LENGTH} characters")
    return tuple(map(re.compile, expressions))


def _parse_group(group: str) -> list[str]:
    expressions = []
    for choices, symbol in _TOKEN.findall(group):
        if symbol in _WILDCARDS:
            expressions.append(_WILDCARDS[symbol])
        elif characters := extract_characters(choices):
            homoglyphs = "".join(_OTHER_SCRIPT.get(each, "") for each in characters)
            expressions.append(f"[{characters}{homoglyphs}]")
        elif symbol not in _SEPARATORS:
            # A plate given as an example, ABC1234, would otherwise match only itself.
            raise ValueError(
                "write A for a letter, 9 for a digit, X for either, and fixed characters in "
                "brackets, as in [BM]AA9999"
            )
    return expressions


def match_format(text: str, formats: tuple[Format, ...]) -> str | None:
    """Return `text` as the closest format spells it, or None if none matches.

    O and 0, and I and 1, are swapped where a format requires it.
    """
    spellings = []
    for expressions in formats:
        if len(expressions) == len(text):
            characters = [
                character if expression.match(character) else _swap_confusable(character)
                for character, expression in zip(text, expressions, strict=True)
            ]
            if all(map(re.Pattern.match, expressions, characters, strict=True)):
                spellings.append("".join(characters))
    return min(
        spellings, key=lambda each: sum(map(str.__ne__, each, text, strict=True)), default=None
    )


def _swap_confusable(character: str) -> str:
    return _OTHER_SPELLING.get(CYRILLIC_TO_LATIN.get(character, character), character)
