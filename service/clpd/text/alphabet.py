"""The characters that a new reader learns, its other classes, and text normalization."""

import re
import unicodedata
from enum import IntEnum

DIGITS = "0123456789"
LATIN = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
ACCENTED = "ÄÖÜÅØČŠŽ"
CYRILLIC = "АБВГДЕЖЗИКЛМНОПРСТУФХЦЧШЭЮЯ"
PROVINCES = "京津沪渝冀豫云辽黑湘皖鲁新苏浙赣鄂桂甘晋蒙陕吉闽贵粤川青藏琼宁"
CHINESE_USES = "学警港澳挂使领"
HANGUL_USES = "가나다라마거너더러머버서어저고노도로모보소오조구누두루무부수우주바사아자배하허호"
KOREAN_REGIONS = (
    "서울 부산 대구 인천 광주 대전 울산 세종 경기 강원 충북 충남 전북 전남 경북 경남 제주"
)
ARABIC_DIGITS = "٠١٢٣٤٥٦٧٨٩"
PERSIAN_DIGITS = "۰۱۲۳۴۵۶۷۸۹"
EGYPTIAN_LETTERS = "أبجدرسصطعفقلمنھوى"
PERSIAN_LETTERS = "بپتثجدزژسشصطعفقکگلمنوهی"

_SCRIPTS = (
    *(DIGITS, LATIN, ACCENTED, CYRILLIC, PROVINCES, CHINESE_USES, HANGUL_USES),
    *(*KOREAN_REGIONS.split(), ARABIC_DIGITS, PERSIAN_DIGITS, EGYPTIAN_LETTERS, PERSIAN_LETTERS),
)
ALPHABET = "".join(dict.fromkeys("".join(_SCRIPTS)))

GAP, ROW_BREAK = " ", "\n"
# The reader's first classes: CTC's blank, then these two. Its alphabet follows.
BLANK_CLASS, GAP_CLASS, ROW_BREAK_CLASS = range(3)
FIRST_CHARACTER_CLASS = 3
# Most plate typefaces draw these alike, and no country issues two plates that differ only so.
CONFUSABLES = {"O": "0", "I": "1"}
# Cyrillic and Greek capitals that are drawn as Latin ones. Plates in those scripts mostly use
# only these, so that they can be read abroad.
CYRILLIC_TO_LATIN = dict(zip("АВЕКМНОРСТУХІ", "ABEKMHOPCTYXI", strict=True))
_GREEK_TO_LATIN = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΥΧ", "ABEZHIKMNOPTYX", strict=True))
_HOMOGLYPHS = CYRILLIC_TO_LATIN | _GREEK_TO_LATIN
# For `str.translate`: from each confusable character to the one that represents its group.
CANONICAL_CHARACTERS = str.maketrans(
    {other: CONFUSABLES.get(latin, latin) for other, latin in _HOMOGLYPHS.items()} | CONFUSABLES
)
_TO_CYRILLIC = str.maketrans({latin: other for other, latin in CYRILLIC_TO_LATIN.items()})
_HAS_CYRILLIC = re.compile("[Ѐ-ӿ]").search
_HAS_LATIN = re.compile(f"[A-Z{ACCENTED}]").search


class Legibility(IntEnum):
    """The reader's classification of its whole patch."""

    WHOLE = 0
    PARTIAL = 1  # cut by the image's border, or partly hidden
    FOREIGN = 2  # in a script outside the alphabet, mirrored or upside down
    NO_PLATE = 3


def build_class_map(alphabet: str) -> dict[str, int]:
    """Return the reader's class index of each character, of the gap and of the row break."""
    return {each: index for index, each in enumerate(GAP + ROW_BREAK + alphabet, GAP_CLASS)}


def extract_characters(text: str) -> str:
    """Return the letters and digits of `text`, in upper case."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).upper()))


def normalize_text(text: str) -> str:
    """Return a key that is equal for all spellings of one plate.

    It ignores case, spaces and punctuation. It equates O with 0, I with 1, and Cyrillic and Greek
    letters with the Latin ones that look the same.
    """
    return extract_characters(text).translate(CANONICAL_CHARACTERS)


def unify_script(text: str) -> str | None:
    """Return `text`, whose homoglyphs are Latin, in one script.

    That is Cyrillic if a letter exists only there. Returns None if another exists only in Latin.
    """
    if not _HAS_CYRILLIC(text):
        return text
    cyrillic = text.translate(_TO_CYRILLIC)
    return None if _HAS_LATIN(cyrillic) else cyrillic
