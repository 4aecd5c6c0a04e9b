from datetime import timedelta
from itertools import permutations

import pytest

from clpd.events.queries import VisitQuery
from tests.events.support import get_past_time, insert_event

START = get_past_time(hours=2)


def insert_at(store, minute, role, text="AB12CDE", **fields):
    return insert_event(store, text, role=role, end=START + timedelta(minutes=minute), **fields)


def summarize(store, **filters):
    """Each visit's status, with the minutes of its entry and exit, oldest first."""
    return [
        (
            visit.status,
            *(e and (e.end - START) // timedelta(minutes=1) for e in (visit.entry, visit.exit)),
        )
        for visit in reversed(store.list_visits(VisitQuery(**filters)).visits)
    ]


def test_entry_and_exit_give_dwell_time(store):
    insert_at(store, 0, "entry", "BO12CDE", label="Van")
    insert_at(store, 5, "entry", "XY99ZZZ")
    insert_at(store, 10, None, "XY99ZZZ")
    insert_at(store, 30, "exit", "B012CDE")
    page = store.list_visits(VisitQuery())
    inside, completed = page.visits
    assert (completed.status, completed.dwell_seconds, completed.label) == (
        "completed",
        1800,
        "Van",
    )
    assert (inside.status, inside.text, page.inside) == ("inside", "XY99ZZZ", 1)
    assert inside.dwell_seconds >= 115 * 60
    assert summarize(store, status="inside") == [("inside", 5, None)]
    assert summarize(store, plate="bo12 cde") == [("completed", 0, 30)]
    assert summarize(store, since=START + timedelta(minutes=1)) == [("inside", 5, None)]
    cursor = store.list_visits(VisitQuery(limit=1)).next_cursor
    assert (
        summarize(store, cursor=cursor)
        == summarize(store, until=inside.entry.end)
        == [("completed", 0, 30)]
    )


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"text_confidence": 0.89}, "low_confidence"),
        ({"partial": True}, "low_confidence"),
        ({"text": None}, "low_confidence"),
        ({"text": "BNA2346"}, "no_entry"),
        ({"groups": ["BN", "A", "2345"]}, "no_entry"),
    ],
)
def test_uncertain_or_different_exit_is_not_paired(sqlite_settings, open_store, fields, status):
    store = open_store(sqlite_settings)
    insert_at(store, 0, "entry", "BNA2345", groups=["B", "NA", "2345"])
    insert_at(store, 1, "exit", **{"text": "BNA2345"} | fields)
    assert summarize(store) == [("inside", 0, None), (status, None, 1)]


@pytest.mark.slow
def test_pairs_do_not_depend_on_storage_order(store):
    events = list(enumerate(["exit", "entry", "entry", "exit", "entry"]))
    for index, order in enumerate(list(permutations(events))[::5]):
        for minute, role in order:
            insert_at(store, minute, role, f"CAR{index}")
        assert summarize(store, plate=f"CAR{index}") == [
            ("no_entry", None, 0),
            ("no_exit", 1, None),
            ("completed", 2, 3),
            ("inside", 4, None),
        ]


def test_parked_vehicle_neither_starts_nor_ends_a_visit(store):
    insert_at(store, 0, "entry", arrived=False)
    insert_at(store, 1, "entry")
    insert_at(store, 2, "exit", arrived=False)
    insert_at(store, 3, "exit")
    assert summarize(store) == [
        ("stationary", 0, None),
        ("completed", 1, 3),
        ("stationary", None, 2),
    ]


def test_deletion_leaves_unmatched_events_unpaired(store):
    ids = [insert_at(store, *each) for each in enumerate(["entry", "exit"] * 2)]
    store.delete_event(ids[1])
    store.delete_event(ids[2])
    assert summarize(store) == [("no_exit", 0, None), ("no_entry", None, 3)]


def test_exit_is_not_paired_across_an_erased_exit(store):
    insert_at(store, 0, "entry")
    store.delete_event(insert_at(store, 1, "exit"))
    insert_at(store, 2, "exit")
    assert summarize(store) == [("no_exit", 0, None), ("no_entry", None, 2)]


def test_visit_completes_after_a_restart(settings, open_store):
    insert_at(store := open_store(settings), 0, "entry")
    store.database.close()
    insert_at(store := open_store(settings), 1, "exit")
    assert summarize(store) == [("completed", 0, 1)]
