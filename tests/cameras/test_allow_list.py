import os
import re
import time
from datetime import datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from clpd.cameras.allow_list import AllowList
from clpd.errors import OptionError
from tests.support import ROOT

HEADER = "plate,label,valid_from,valid_until\n"
BERLIN = ZoneInfo("Europe/Berlin")


def get_label(allow_list, text, confidence=0.95, partial=False):
    """`text` has a space between the groups that the reader found."""
    groups = text.split()
    event = SimpleNamespace(
        text="".join(groups), groups=groups, text_confidence=confidence, partial=partial
    )
    return allow_list.get_label(event)


def get_row_problems(allow_list):
    return {row.line: row.problem for row in allow_list.get_status().skipped_rows}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "known.csv"


@pytest.fixture
def create_list(path):
    def create(text, now="2027-01-15T12:00Z", encoding="utf-8", timezone=BERLIN):
        path.write_bytes(text.encode(encoding))
        os.utime(path, (0, 0))
        return AllowList(path, timezone, datetime.fromisoformat(now).timestamp)

    return create


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("plate,label\nKÖ-AB 10,Bäcker\n", "utf-8"),
        ("Label;Note;Plate\r\nBäcker;a, b;kö ab io\r\n;;\r\n", "utf-8-sig"),
        ('plate\tlabel\r\n"KÖAB10"\t"Bäcker"', "utf-16"),
        ("sep=;\nOur cars\n\nplate;label\nKÖAB10;Bäcker", "utf-8"),
        ("plate , label\rKÖAB10 , Bäcker\r", "utf-8"),
        ("plate,label,Valid Until,# bay\n\u200eKO\u0308\u2013AB\xa010,Bäcker,,7\n", "utf-8"),
        ('plate,label\n="KÖAB10",Bäcker\nplate,label\n\'KÖAB10,Bäcker\n', "utf-8"),
        ('plate,label,note\nKÖAB10,Bäcker,"was:\nXY34,van"\n', "utf-8"),
    ],
)
def test_spreadsheet_formats_give_the_same_label(create_list, text, encoding):
    allow_list = create_list(text, encoding=encoding)
    assert (get_label(allow_list, "KÖ AB 10"), get_label(allow_list, "XY34")) == ("Bäcker", None)
    assert get_row_problems(allow_list) == {}


def test_label_requires_high_confidence_and_exact_text(create_list):
    allow_list = create_list("plate,label\nAB10,van")
    assert get_label(allow_list, "ABIO") == "van"
    assert get_label(allow_list, "AB10", 0.89) is None
    assert get_label(allow_list, "AB10", partial=True) is None
    assert {get_label(allow_list, text) for text in ("AB1", "AB100", "A810")} == {None}


@pytest.mark.parametrize(
    "text",
    [
        "plate,label\n#XY34,old\nAB12,van",
        'plate,label\n  # XY34,"old\nAB12,van',
        'plate,label\n"#XY34","old"\n########\nAB12,van',
        "label,plate\n#old,XY34\nold,#XY34\nvan,AB12",
        "# plate,label\n# XY34,old\nplate,label\nAB12,van",
        "#bay,plate,label\n#1,XY34,old\n2,AB12,van",
        "# Columns: note,plate,label\nplate,label\nAB12,van",
    ],
)
def test_comments_are_ignored(create_list, text):
    allow_list = create_list(text)
    assert (get_label(allow_list, "XY34"), get_label(allow_list, "AB12")) == (None, "van")
    assert (allow_list.get_status().entries, get_row_problems(allow_list)) == (1, {})


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        *[
            (f"{plate},x", "letters and digits")
            for plate in ("XY34*", "XY3?", "XY34/XY35", "//XY34", "-XY34", "(XY34)", "XY34²", "N/A")
        ],
        *[
            (f"{plate},x", "number or a date")
            for plate in ("12345.0", "1.2E+34", "1E+05", '"12,345"', "12-Mar", "2027-03-12")
        ],
        *[(f"{plate},x", "placeholder") for plate in ("none", "TBD", "0", "Total")],
        ("XY34 ZAB XY35 ZAB,x", "over 12 characters"),
        ('"XY34\nXY35",x', "several lines"),
        ("XY34", "label is empty"),
        (",x", "plate is empty"),
        ("XY34,#N/A", "spreadsheet error"),
        ("#REF!,x", "spreadsheet error"),
        ("XY34,x\0\0", "corrupt data"),
        ('XY34,"x', "not closed"),
        ("XY34,x,,,2020-01-01", "cell 5 has no column name"),
        ("XY34,x, white", "valid_from is not a valid date"),
        ("XY34,x,,01/02/2028", "day-first or month-first"),
        *[
            (f"XY34,x,,{date}", "valid_until is not a valid date")
            for date in ("31/01/28", "46418", "2028-02-30", "2028", "2028-01-31 25:00", "never")
        ],
        ("XY34,x,2027-01-02,2027-01-01", "valid_from is after valid_until"),
    ],
)
def test_invalid_row_is_skipped_alone_and_reported(create_list, caplog, row, cause):
    allow_list = create_list(f'{HEADER}AB12,van\n{row}\nCD56,"bus"\n')
    status = allow_list.get_status()
    assert (status.entries, status.problem, status.skipped_row_count) == (2, None, 1)
    assert cause in get_row_problems(allow_list)[3]
    assert (get_label(allow_list, "AB12"), get_label(allow_list, "CD56")) == ("van", "bus")
    [record] = caplog.records
    assert record.fields["line"] == 3
    assert "XY3" not in record.fields["problem"]


@pytest.mark.parametrize(
    "plate", ["30F-273.13", "123456", "12-345-67", "MAR-12", "12E34", "京A·12345", "N-ONE"]
)
def test_unusual_plates_are_accepted(create_list, plate):
    text = "".join(filter(str.isalnum, plate))
    assert get_label(create_list(f"{HEADER}{plate},van"), text) == "van"


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("", "utf-8", "columns plate and label"),
        ("AB12,van", "utf-8", "columns plate and label"),
        ("plate,label\nAB12,van\nKÖ1,a", "cp1252", "UTF-8"),
        ("plate,label,valid_untill\nAB12,van,2020-01-01", "utf-8", "'valid_untill' is unknown"),
        ("plate,label,active\nAB12,van,", "utf-8", "'active' is unknown"),
        ("plate,label,Plate\nAB12,van,", "utf-8", "appears twice"),
        ("plate,label\nAB12,van\nlabel,plate\nbus,CD34", "utf-8", "second header"),
    ],
)
def test_invalid_file_gives_no_labels(create_list, text, encoding, cause):
    allow_list = create_list(text, encoding=encoding)
    assert cause in allow_list.get_status().problem
    assert get_label(allow_list, "AB12") is None


@pytest.mark.parametrize(
    ("period", "first", "last"),
    [
        ("2027-01-13,2027-01-31", "2027-01-12T23:00Z", "2027-01-31T22:59:59Z"),
        ("13/01/2027,7/31/2027", "2027-01-12T23:00Z", "2027-07-31T21:59:59Z"),
        ('01.02.2027,"Feb 1, 2027"', "2027-01-31T23:00Z", "2027-02-01T22:59:59Z"),
        ("2027-01-13 8:00,1/13/2027 6:30 PM", "2027-01-13T07:00Z", "2027-01-13T17:30Z"),
        ("2027-01-13T08:00Z,2027-01-13T08:00:00-05:00", "2027-01-13T08:00Z", "2027-01-13T13:00Z"),
        ("2027-03-28 02:30,2027-10-31 02:30", "2027-03-28T01:30Z", "2027-10-31T00:30Z"),
    ],
)
def test_validity_period_is_inclusive_in_the_configured_zone(
    create_list, path, period, first, last
):
    create_list(f"{HEADER}AB12,van,{period}\n")
    start, end = (datetime.fromisoformat(value).timestamp() for value in (first, last))
    clock = iter([start - 1, start, end, end + 1]).__next__
    allow_list = AllowList(path, BERLIN, clock)
    assert [get_label(allow_list, "AB12") for _ in range(4)] == [None, "van", "van", None]


def test_default_zone_is_the_system_zone(create_list, monkeypatch, request):
    request.addfinalizer(time.tzset)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "AEST-10")
        time.tzset()
        rows = "AB12,van,,2027-01-15\nCD34,bus,0001-01-01,9999-12-31\n"
        allow_list = create_list(HEADER + rows, "2027-01-15T14:00Z", timezone=None)
        assert (get_label(allow_list, "AB12"), get_label(allow_list, "CD34")) == (None, "bus")
        assert allow_list.get_status().timezone == "AEST"


@pytest.mark.parametrize(
    ("rows", "expected", "skipped_lines"),
    [
        ("AB10,van\nAB 10,van", "van", []),
        ("AB10,van\nABIO,blocked\nAB10,van", None, [2, 3, 4]),
        ("AB10,van\nAB10,van,,2027-01-01", None, [2, 3]),
        ("AB10,van,,2026-12-31\nAB10,van,2026-12-31,2027-12-31", "van", []),
        ("AB10,Anna,,2026-12-31\nAB10,Bob,2027-01-01", "Bob", []),
        ("AB10,van,2027-01-01,2027-01-02\nAB10,van,2027-02-01,2027-02-02", None, []),
    ],
)
def test_rows_for_one_plate_must_not_conflict(create_list, rows, expected, skipped_lines):
    allow_list = create_list(HEADER + rows)
    assert get_label(allow_list, "AB10") == expected
    assert list(get_row_problems(allow_list)) == skipped_lines


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("B-NO 2345,Anna", ["Anna", None, None, "Anna"]),
        ("BNO 23 45,Anna", ["Anna", "Anna", "Anna", "Anna"]),
        ("B-NO 2345,Anna\nBN-O 2345,Bob", ["Anna", "Bob", "Bob", None]),
        ("B-NO 2345,Anna\nBN-O 2345,Bob,,2026-01-01", ["Anna", None, None, None]),
    ],
)
def test_splits_between_letters_must_agree(create_list, rows, expected):
    allow_list = create_list(HEADER + rows)
    texts = "B NO 2345", "BN O 2345", "BN 02345", "BNO 2345"
    assert [get_label(allow_list, text) for text in texts] == expected


def test_cyrillic_and_latin_confusables_match_in_both_directions(create_list):
    allow_list = create_list("plate,label\nА123ВС 77,Ivan\nE681OX799,Olga\nД123ВС 77,Oleg")
    texts = "A123BC 77", "Е681ОХ 799", "D123BC 77"
    assert [get_label(allow_list, text) for text in texts] == ["Ivan", "Olga", None]


def test_changes_apply_at_once(create_list, path):
    allow_list = create_list("plate,label\nAB10,van\n")
    create_list("plate,label\nCD34,bus\n")  # the same size and modification time
    assert (get_label(allow_list, "AB10"), get_label(allow_list, "CD34")) == (None, "bus")
    path.unlink()
    assert get_label(allow_list, "CD34") is None
    assert "Cannot read" in allow_list.get_status().problem
    with pytest.raises(OptionError, match="does not exist"):
        AllowList(path)
    create_list("plate,label\nCD34,bus\n")
    assert (get_label(allow_list, "CD34"), allow_list.get_status().problem) == ("bus", None)


@pytest.mark.parametrize(
    "text", [f"{HEADER}AB1,van,2020-01-01,2020-12-31\n", "label,plate\nvan,AB12\n"]
)
def test_no_prefix_of_a_file_being_written_admits_another_vehicle(path, text):
    path.touch()
    allow_list = AllowList(path, clock=lambda: path.stat().st_mtime + 1)
    for length in range(len(text) + 1):
        path.write_text(text[:length])
        assert get_label(allow_list, "AB1") is None, text[:length]
    assert allow_list.get_status().entries == 1


def test_last_row_without_line_break_applies_after_the_write_timeout(path):
    path.write_text("label,plate\nvan,AB12")
    now = path.stat().st_mtime
    allow_list = AllowList(path, clock=lambda: now)
    assert get_label(allow_list, "AB12") is None
    now += 6
    assert get_label(allow_list, "AB12") == "van"


def test_messy_list(shared):
    allow_list = AllowList(shared / "failures/known-messy.csv")
    expected = {"XY34 ZAB": None, "BN A 2345": None, "B NA 2345": "Anna", "A123BC 77": "Ivan"}
    assert {text: get_label(allow_list, text) for text in expected} == expected


def test_examples_in_the_manual_are_valid(create_list):
    examples = re.findall(r"```csv\n(.*?)```", (ROOT / "docs/cameras.md").read_text(), re.DOTALL)
    statuses = [create_list(example).get_status() for example in examples]
    assert [(status.entries, status.skipped_row_count) for status in statuses] == [(2, 0), (2, 0)]
