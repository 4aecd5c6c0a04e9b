"""Plate layouts by country: aspect ratio, registration patterns, rows and colours."""

from typing import NamedTuple

from clpd.synthetic.lettering import Colour
from clpd.text import alphabet

WHITE, BLACK, YELLOW = (235, 235, 235), (25, 22, 22), (30, 195, 240)
BLUE, RED, GREEN = (160, 60, 15), (35, 30, 170), (50, 105, 20)
Colours = tuple[tuple[Colour, Colour], ...]  # (background, foreground) pairs
_PLAIN: Colours = ((WHITE, BLACK),)
_COMMON: Colours = (*_PLAIN * 5, *[(YELLOW, BLACK)] * 2, *[(BLACK, WHITE)] * 2, (WHITE, RED))
_DARK: Colours = (*[(BLACK, WHITE)] * 4, *_PLAIN, (YELLOW, BLACK), (RED, WHITE), (BLUE, WHITE))
_CHINESE: Colours = ((BLUE, WHITE), (BLUE, WHITE), (YELLOW, BLACK), (BLACK, WHITE), (WHITE, BLACK))
US_STATE_COLOURS: Colours = (
    *_PLAIN * 4,
    *[(WHITE, (90, 35, 20))] * 4,
    *[(YELLOW, BLACK), (BLACK, WHITE), (WHITE, RED), (WHITE, GREEN), ((235, 205, 160), BLACK)],
    *[((180, 225, 235), RED), (BLUE, WHITE), (GREEN, WHITE), (BLACK, YELLOW)],
)

# Pattern symbol to the characters from which it is sampled.
CHARACTER_CLASSES = {
    "A": "ABCDEFGHJKLMNPRSTUVWXYZ" * 3 + "IIOOQQ",
    "B": "ABCDEFGHJKLMNPQRSTUVWXYZ",
    "Ä": alphabet.LATIN + "ÖÜÖÜÖÜÄ",
    "Å": alphabet.ACCENTED,
    "9": alphabet.DIGITS,
    "X": "ABCDEFGHJKLMNPQRSTUVWXYZ" + 2 * alphabet.DIGITS,
    "c": alphabet.PROVINCES,
    "u": alphabet.CHINESE_USES,
    "k": alphabet.HANGUL_USES,
    "r": "АВЕКМНОРСТУХ",
    "y": alphabet.CYRILLIC,
    "a": alphabet.EGYPTIAN_LETTERS,
    "m": "أبدهو",
    "n": alphabet.ARABIC_DIGITS,
    "p": alphabet.PERSIAN_LETTERS,
    "q": alphabet.PERSIAN_DIGITS,
    # These are outside the reader's alphabet. They train its unknown-script output.
    "j": "品練馬足立横浜戸島根多摩大阪神岡名古屋札幌福千葉野田水所沢",
    "h": "さすせそたちつてとなにぬねのはひふほまみむめもやゆよらりるれろわ",
    "t": "กขคฆงจฉชฌญฎฐณดตถทธนบผพภมยรลวศษสหฬอฮ",
    "b": "কখগঘচছজঝটঠডঢতথদনপফবভমলসহ",
    "e": "০১২৩৪৫৬৭৮৯",
}
EMBLEM_SYMBOLS = "*♦§"  # an emblem, a coat of arms, and two seals
SEPARATOR_SYMBOLS = "-·!" + EMBLEM_SYMBOLS  # each separates two groups
KOREAN_REGION = "R"  # two syllables
_ONE_ROW = ((0.16, 0.84),)
_TWO_ROWS = (0.1, 0.45), (0.55, 0.9)
_COMMERCIAL: Colours = (*[(YELLOW, BLACK)] * 3, (WHITE, BLACK), (BLACK, WHITE))
_COMMERCIAL_PATTERNS = "AA 99/A 9999|AA 99/AA 9999|AA-99/AA-9999|AA·99/9999|AA99A/9999|AAA/9999"


class Layout(NamedTuple):
    """One family of plates. Positions are fractions of the plate's height."""

    weight: float  # relative sampling frequency
    aspect: float  # width / height
    # "|" separates alternatives and "/" rows. [..] is stacked vertically, and (..) is smaller.
    patterns: str
    rows: tuple[tuple[float, float], ...] = _ONE_ROW  # (top, bottom) of each row
    colours: Colours = _COMMON
    side_band_probability: float = 0.0  # a country strip
    caption_probability: float = 0.0  # small text above the rows and, independently, below
    arms_probability: float = 0.0  # the strip is a coat of arms above the country code
    slot_probability: float = 0.0  # screw slots that touch the characters
    unread_rows: int = 0  # upper rows that repeat the registration in another script


LAYOUTS = {
    "europe": Layout(
        11, 4.7,
        "AA-999-AA|AA99 AAA|9999 BBB|AA 99999|9A9 9999|AA*999AA|AA 9999A|AAA XXXX|AAA XXXXX"
        "|AA*XXXXX|AAA 999|AAA 99A|9-AAA-999|99·AA·99|AA 99 AAA|99 AA 9999|999 AAA 99|AA 9999 AA"
        "|999-A-99999|A*999 AA|AA 999AA|A999 AAA|9999 AA 99",
        side_band_probability=0.8,
    ),
    "netherlands": Layout(
        3.5, 4.7,
        "99-BBB-9|9-BBB-99|BB-999-B|B-999-BB|99-BB-BB|BB-BB-99|BB-99-BB|99-99-BB|BB-99-99",
        colours=(*[(YELLOW, BLACK)] * 5, ((70, 35, 20), WHITE), *_PLAIN), side_band_probability=0.8,
    ),
    "germany": Layout(
        5, 4.6, "A§AA 9999|AÄ§AA 999|AÄA§A 999|AÄ§A 9999|AÄA§AA 99|AÄ§AA 9999|A§A 999|AÄ§AA 99A",
        colours=(*_PLAIN * 8, (WHITE, RED), (WHITE, GREEN)), side_band_probability=0.9,
    ),
    "historic": Layout(
        2.5, 4.2, "AA-99-99|BB-BB-99|99-99-BB|AAA 999A|9999 AA 99|999 AAA|AAA 9999",
        colours=((BLACK, WHITE), (BLACK, (170, 170, 170)), ((45, 25, 15), WHITE)),
    ),
    "accented": Layout(0.7, 4.7, "ÅA*999-AA|AÅ*9999-A|AAÅ 999|ÅA 99999", side_band_probability=0.8),
    "central-europe": Layout(
        5, 4.7, "AA§999AA|AA♦999AA|9A9§9999|9AA§9999|AA♦99999A|A♦9999AA|AA♦AA-999|AA♦999-AA",
        colours=_PLAIN, side_band_probability=1, arms_probability=0.6,
    ),
    "switzerland": Layout(
        3, 4.2, "AA·999 999|AA·99 999|♦AA·999999♦|♦AA·99999♦|♦AA·9999♦|AA♦99999", colours=_PLAIN
    ),
    "switzerland-two-row": Layout(1.2, 1.9, "♦ AA ♦/99999|♦ AA ♦/999999", _TWO_ROWS, _PLAIN),
    "north-america": Layout(
        10, 2.0,
        "9AAA999|AAA 9999|AAA-9999|AAA*999|999 AAA|AA9 A9A|XXXXXX|XXXXXXX|AA*99999|A99 AAA"
        "|AAAA*999|9AA A99|999*AAA|AAAAAAA|999 9999|9AA9999|XXX*XXXX|9999(99)|XXXX(A)",
        ((0.3, 0.76),), US_STATE_COLOURS, caption_probability=0.95,
    ),
    "stacked": Layout(
        4.5, 2.0, "9[AA]9999|[AA]99999|99999[AA]|[AA] 999AA|[AAA]9999|999[AA]999|[AA]XXXXX",
        ((0.3, 0.76),), US_STATE_COLOURS, caption_probability=0.95,
    ),
    # Not a real layout: one stack per plate gives too few examples of stacked characters.
    "many-stacks": Layout(
        8, 2.0, "[AA]X[AA]X[AA]X[AA]|X[AA]9[AA]X[AA]9|[AA]9[AA]99[AA]9|9[AA]9[99]X[AA]X",
        ((0.3, 0.76),), US_STATE_COLOURS, caption_probability=0.95,
    ),
    "short": Layout(
        2.2, 2.2, "X|XX|XXX|X X|XX X|XXXX", ((0.26, 0.78),), US_STATE_COLOURS, 0.2, 0.7
    ),
    "short-europe": Layout(1.4, 4.2, "9|99|A 9|A§A 9|99 A|XXX|AA 99", side_band_probability=0.5),
    "long": Layout(2.5, 4.7, "99999 999 99|9999-9999999|AA 99 AAA 9999|999999 999 99|XXXXXXXXXXX"),
    "oceania": Layout(
        2, 2.8, "AAA·999|9AA·9AA|AA·99·AA|AAA999", ((0.2, 0.74),), US_STATE_COLOURS, 0.1, 0.5
    ),
    "south-america": Layout(
        2, 3.1, "AAA9A99|AA 999 AA|AAA-9999", ((0.34, 0.88),), caption_probability=0.9
    ),
    "china": Layout(10, 3.2, "cB·XXXXX|cB·B9999|cB·XXXXX|cB·XXXXu", ((0.18, 0.82),), _CHINESE),
    "china-green": Layout(
        1.2, 3.4, "cB*B99999|cB*BX9999", ((0.18, 0.82),), (((150, 225, 130), BLACK),),
    ),
    "taiwan": Layout(
        5, 2.2, "AAA-9999|AAA-9999|9999-AA|9999-X9|999-AA|AA-9999|999-AAA|AAA-999|X9-9999|999-X9",
        ((0.22, 0.84),), (*_PLAIN * 5, (WHITE, RED), (GREEN, WHITE), (WHITE, GREEN)),
        caption_probability=0.3,
        slot_probability=0.7,
    ),
    "korea": Layout(
        4, 4.0, "99k 9999|99k 9999|999k 9999|99k9999|[R]99k9999", side_band_probability=0.1
    ),
    "korea-tall": Layout(1.5, 2.15, "99k9999", ((0.3, 0.84),), _PLAIN),
    "korea-two-row": Layout(
        5, 2.0, "R 99/k9999|R 99/k9999|99k/9999|99k/9999|99k/9999|kk9kk/k999",
        ((0.07, 0.33), (0.39, 0.92)), ((GREEN, WHITE), (GREEN, WHITE), (YELLOW, BLACK)),
    ),
    "south-asia": Layout(2, 4.0, "AA 99 AA 9999|99A-999.99|AA99A9999|AA99AA9999", ((0.2, 0.8),)),
    "south-east-asia": Layout(1.5, 3.8, "AAA 9999|AA 9999 A|AAA9999A|A 999 AA", colours=_DARK),
    "indonesia": Layout(
        3.5, 3.0, "A 9999 AAA|A 9999 AAA|AA 9999 AA|A 9999 AA|A 999 AAA", ((0.12, 0.64),), _DARK,
        caption_probability=1,
    ),
    "russia": Layout(1, 4.6, "(r)999(rr)!99|(r)999(rr)!999", colours=_PLAIN),
    "cyrillic": Layout(0.7, 4.4, "9999 yyy|(y)9999 yy|99-99 yyy"),
    "egypt": Layout(
        1, 2.0, "nnn!a a a|nnnn!a a|nnnn!a a a", ((0.42, 0.9),), _PLAIN, caption_probability=1
    ),
    "gulf": Layout(0.7, 2.1, "A 99999|99*99999|999999", ((0.36, 0.86),), caption_probability=0.9),
    "saudi": Layout(
        2, 2.15, "nnnn!aaa!*/9999!AAA!*|nnnn!a a a!*/9999!A A A!*|nnn!aaa!*/999!AAA!*",
        ((0.1, 0.44), (0.57, 0.9)), (*_PLAIN * 4, (YELLOW, BLACK)), unread_rows=1,
    ),
    "saudi-long": Layout(
        1, 4.4, "nnnn!♦!a a a/9999!♦!A A A|nnn!♦!a a a/999!♦!A A A", ((0.08, 0.46), (0.56, 0.92)),
        _PLAIN, unread_rows=1,
    ),
    "iran": Layout(1.2, 4.6, "qqpqqq!(qq)", side_band_probability=0.8),
    "morocco": Layout(0.3, 4.6, "99999!m!99|99999!m!9", colours=_PLAIN),
    "thailand": Layout(
        0.6, 2.25, "tt 9999|9tt 9999|tt 999", ((0.14, 0.62),), caption_probability=0.9
    ),
    "japan": Layout(
        0.8, 2.0, "jj 999/(h) 99-99|jjj 99/(h) 99-99", ((0.1, 0.36), (0.44, 0.92)),
        ((WHITE, GREEN), (YELLOW, BLACK), (GREEN, WHITE)),
    ),
    "bangladesh": Layout(0.3, 1.9, "bb bb-b/ee-eeee", _TWO_ROWS),
    "motorcycle": Layout(
        5, 1.35, "99-A9/999.99|AA99/AAA|99A/9999|AAA/9999|AA/999AA|AÄ/AA 999|BB-BB/99|9999/AA 99",
        _TWO_ROWS, side_band_probability=0.15,
    ),
    "europe-two-row": Layout(
        2, 1.7, "AÄ§/AA 999|AÄA§/A 9999|A§/AA 99A|AA 99/999|AA·/999 999|9999/AA 99|AA99/AAA",
        _TWO_ROWS, (*_PLAIN * 4, (YELLOW, BLACK), (BLACK, WHITE)), side_band_probability=0.6,
    ),
    "two-row": Layout(
        3.5, 1.8, "AA 99/AA 9999|99A/999.99|c·B/XXXXX|AA99A/A9999|AAA/9999|AA-999/AA|9999-/9999999",
        _TWO_ROWS,
    ),
    # Trucks and three-wheelers.
    "square": Layout(2.5, 1.1, _COMMERCIAL_PATTERNS, ((0.14, 0.44), (0.56, 0.86)), _COMMERCIAL),
    "square-captioned": Layout(
        1.5, 1.05, _COMMERCIAL_PATTERNS, ((0.25, 0.47), (0.53, 0.75)), _COMMERCIAL,
        caption_probability=0.8,
    ),
    # The front strip of a motorcycle.
    "thin": Layout(1.5, 6.5, "AA 99 AA 9999|AA99AA9999|AA 9A AA 9999", ((0.18, 0.82),)),
}  # fmt: skip
