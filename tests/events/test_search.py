import csv
import io
import random
from datetime import timedelta

import pytest

from clpd.events import export, postgresql, sqlite_index
from clpd.events.bit_planes import encode_slots
from clpd.events.export import iter_csv, protect_cell
from clpd.events.index import Attributes, IndexEntry
from clpd.events.queries import SearchQuery
from tests.events.support import get_past_time, insert_event, search_texts


def compute_substring_distance(query, text):
    """The edit distance from `query` to the nearest substring of `text` (Sellers' algorithm)."""
    row = [0] * (len(text) + 1)
    for index, expected in enumerate(query, 1):
        previous, row = row, [index]
        for column, actual in enumerate(text):
            row.append(
                min(previous[column] + (expected != actual), previous[column + 1] + 1, row[-1] + 1)
            )
    return min(row)


@pytest.mark.slow
def test_search_matches_brute_force(store, monkeypatch):
    monkeypatch.setattr(postgresql, "_SCANNED_EVENT_COUNT", 30)
    monkeypatch.setattr(sqlite_index, "BLOCK_SLOTS", 64)
    monkeypatch.setattr(sqlite_index, "_MAX_CHUNK_BLOCKS", 2)
    generator = random.Random(0)

    def generate_text(min_length):
        # A slot of SQLite's index holds 8 characters.
        length = generator.randint(min_length, generator.choice([6, 8, 14]))
        return "".join(generator.choices("AB2Ж", k=length))

    stored = {}
    for _ in range(250):
        text, camera = generate_text(1), generator.choice("xy")
        candidates = [{"text": generate_text(1), "confidence": 0.1}]
        fields = {"text_confidence": generator.choice([0.5, 0.98]), "candidates": candidates}
        stored[insert_event(store, text, camera=camera, **fields)] = text, camera
    for event_id in {*list(stored)[60:160], *generator.sample(list(stored), 20)}:
        assert store.delete_event(event_id)
        del stored[event_id]
    long_texts = [text for text, _ in stored.values() if len(text) > 8]
    for index, fuzzy in enumerate([False, True] * 60):
        plate, camera = generate_text(4 if fuzzy else 1), generator.choice([None, "x"])
        if index % 5 == 0:
            plate = generator.choice(long_texts)
        expected = [
            text
            for text, own_camera in reversed(stored.values())
            if camera in (None, own_camera) and compute_substring_distance(plate, text) <= fuzzy
        ]
        query, actual = SearchQuery(plate=plate, fuzzy=fuzzy, camera=camera, limit=17), []
        while query:
            page = store.search(query)
            actual += [event.text for event in page.events]
            query = page.next_cursor and query.model_copy(update={"cursor": page.next_cursor})
        assert actual == expected


def test_search_ignores_case_spacing_and_confusables(store):
    for text in "BO12CI", "京A12345", "А123ВС77", None:
        insert_event(store, text)
    assert search_texts(store, plate="b0-12 c1") == ["BO12CI"]
    assert search_texts(store, plate="京") == ["京A12345"]
    assert search_texts(store, plate="123bc") == ["А123ВС77"]
    assert search_texts(store)[0] is None


def test_rare_match_is_found_among_index_collisions(sqlite_settings, open_store):
    store, collision = open_store(sqlite_settings), chr(ord("京") + 27 * 16)
    slots = [encode_slots(IndexEntry(1, key, [key], Attributes())) for key in ("京", collision)]
    assert slots[0] == slots[1]
    for text in "京A2", "京A3", *[f"{collision}A4"] * 9:
        insert_event(store, text)
    assert search_texts(store, plate="京A", limit=1) == ["京A3"]
    assert store.delete_plate("京A4") == 0


def test_filters_combine(store):
    time = get_past_time(hours=5)
    insert_event(store, "AAA2", end=time + timedelta(hours=2), label="O'Neil %", direction="left")
    insert_event(store, "AAA3", end=time + timedelta(hours=1), camera="yard")
    insert_event(store, "BBB4", end=time)  # stored last, as after an outage
    assert (
        search_texts(store, label="O'Neil %") == search_texts(store, direction="left") == ["AAA2"]
    )
    assert search_texts(store, label="O'Neil") == []
    assert search_texts(store, plate="AA", camera="gate") == ["AAA2"]
    assert search_texts(store, until=time + timedelta(hours=1)) == ["BBB4"]
    assert search_texts(store, plate="A", since=time + timedelta(hours=1)) == ["AAA3", "AAA2"]


def test_export_has_every_page(store, monkeypatch):
    monkeypatch.setattr(export, "_PAGE_SIZE", 2)
    ids = [insert_event(store, "007", label='=1+1;"x"\n') for _ in range(4)]
    ids.append(insert_event(store, None))
    content = b"".join(iter_csv(store, SearchQuery(limit=1))).decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(content)))
    assert [row["id"] for row in rows] == [str(each) for each in reversed(ids)]
    event = store.get_event(ids[-1]).event.model_dump(mode="json")
    assert rows[0] == {name: "" if event[name] is None else str(event[name]) for name in rows[0]}
    assert all(len(row["id"].rstrip("0")) <= 15 for row in rows)
    assert (rows[0]["text"], rows[1]["text"], rows[1]["label"]) == ("", "'007", '\'=1+1;"x"\n')


@pytest.mark.parametrize(
    "text",
    [
        "=A1",
        "+1",
        "-x",
        "@SUM(A1)",
        "\t=1",
        " =1",
        "＝1",
        "007",
        "12E34",
        "MAR12",
        "1-2",
        "TRUE",
        "5 PM",
    ],
)
def test_convertible_cell_is_prefixed(text):
    assert protect_cell(text) == f"'{text}"


@pytest.mark.parametrize(
    "text", ["AB12CDE", "京A12345", "30F27313", "The van", "lane-1", "Mark", "Julia"]
)
def test_ordinary_cell_is_unchanged(text):
    assert protect_cell(text) == text
