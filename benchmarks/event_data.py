"""Synthetic plate events for the event store's tests and benchmarks."""

import random
import re
import string
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from clpd.events.records import EventRecord, build_row, get_current_time
from clpd.events.settings import StorageSettings
from clpd.events.store import EventStore
from clpd.events.tables import state
from clpd.schemas.events import EventResponse
from clpd.text.alphabet import normalize_text

CAMERAS = [f"lane-{index}" for index in range(8)]
EVENT_INTERVAL = timedelta(seconds=3)
_PLATE_FORMATS = "AA99AAA", "AA99AAA", "AAA9999", "9AAA999", "99A99999"
CROP_BYTES = 6000
_REGULAR_VEHICLE_COUNT, _CROPPED_EVENT_COUNT, _BATCH_SIZE = 50, 100_000, 100_000

# Events 2n and 2n + 1 are an entry and an exit. `hash` is pseudo-random, and the same for both.
_CREATE_BATCH = f"""
CREATE TEMP TABLE batch AS
WITH RECURSIVE numbers (number) AS (
    SELECT :start UNION ALL SELECT number + 1 FROM numbers WHERE number + 1 < :stop
), hashes AS (
    SELECT number, number % 2 AS is_exit, number / 2 * 2654435761 % 4294967291 AS hash FROM numbers
), kinds AS (
    SELECT *, number / 2 % 20 = 7 AS is_uncertain, number / 2 % 50 = 3 AS is_unmatched FROM hashes
)
SELECT
    :first_time + number * :step AS position, text, plate_key,
    iif(vehicle < {_REGULAR_VEHICLE_COUNT}, 'Staff', NULL) AS label,
    'lane-' || (hash / 7 % 4 * 2 + is_exit) AS camera,
    iif(hash / 29 % 2, 'approaching', 'receding') AS direction,
    iif(is_exit, 'exit', 'entry') AS role, is_uncertain,
    CASE WHEN is_uncertain THEN 'low_confidence'
         WHEN is_unmatched THEN iif(is_exit, 'no_entry', 'inside')
         WHEN NOT is_exit THEN 'completed' END AS status
FROM kinds CROSS JOIN vehicles ON vehicle = (hash + is_unmatched * is_exit)
    % iif(number / 2 % 10 = 0, {_REGULAR_VEHICLE_COUNT}, :vehicle_count)
"""


def create_event(
    text: str | None = "AB12CDE", crop: bytes | None = b"crop", **fields: Any
) -> EventResponse:
    """Return a high-confidence arrival that ends now. `fields` replace the defaults."""
    end = fields.pop("end", None) or datetime.now(UTC)
    plate = {
        "corners": [(412, 610), (561, 614), (560, 648), (411, 643)],
        "confidence": 0.99,
        "corner_confidences": (0.9, 0.9, 0.9, 0.9),
        "box": (411, 610, 561, 648),
        "crop": crop
        and {"media_type": "image/jpeg", "width": 280, "height": 64, "base64": b64encode(crop)},
        "text": text,
    }
    defaults = {
        "id": "0",
        "camera": "gate",
        "start": end,
        "end": end,
        "text": text,
        "text_confidence": 0.98,
        "candidates": [{"text": text, "confidence": 0.98}] if text else [],
        "frames": 8,
        "direction": "approaching",
        "arrived": True,
        "label": None,
        "plate": plate,
    }
    return EventResponse.model_validate(defaults | fields)


def generate_plate(generator: random.Random) -> str:
    """Return a plate in one of four national formats. A third of them share a regional prefix."""
    alphabets = {"A": string.ascii_uppercase, "9": string.digits}
    plate_format = generator.choice(_PLATE_FORMATS)
    plate = "".join(generator.choice(alphabets[kind]) for kind in plate_format)
    return "LB" + plate[2:] if plate_format[:2] == "AA" and generator.random() < 0.55 else plate


def build_history(directory: Path, event_count: int) -> None:
    """Fill a new SQLite store with entry and exit events that end 3 s apart, up to now.

    There is one vehicle for every 20 events, and a few regular ones make up 10% of the events.
    5% have low confidence and three candidates, and 2% of the entries have no exit. Only the
    oldest 100,000 have a crop, for the expiry benchmark. Rows are written in SQL, for speed.
    """
    store, generator = EventStore(StorageSettings(data_directory=directory)), random.Random(0)
    store.open()
    vehicle_count, step = max(event_count // 20, 100), EVENT_INTERVAL // timedelta(microseconds=1)
    first_time = (get_current_time() - event_count * step) // 10**6 * 10**6
    parameters = {"vehicle_count": vehicle_count, "step": step, "first_time": first_time}
    texts = (generate_plate(generator) for _ in range(vehicle_count))
    with store.database.write() as connection:
        execute = connection.exec_driver_sql
        execute("CREATE TEMP TABLE vehicles (vehicle INTEGER PRIMARY KEY, text, plate_key)")
        execute(
            "INSERT INTO vehicles VALUES (?, ?, ?)",
            [(index, text, normalize_text(text)) for index, text in enumerate(texts)],
        )
    for start in range(0, event_count, _BATCH_SIZE):
        crop = generator.randbytes(CROP_BYTES) if start < _CROPPED_EVENT_COUNT else None
        document, size_bytes = _build_document_expression(crop)
        stop = min(start + _BATCH_SIZE, event_count)
        with store.database.write() as connection:
            execute = connection.exec_driver_sql
            execute(_CREATE_BATCH, parameters | {"start": start, "stop": stop})
            execute(
                "INSERT INTO clpd_events SELECT position, position, position, ?, 0, camera,"
                f" direction, label, plate_key, {document}, ? FROM batch",
                (size_bytes, crop),
            )
            execute(
                "INSERT INTO clpd_visit_events SELECT position, position, role, status,"
                f" iif(status = 'completed', position + {step}, NULL) FROM batch"
            )
            execute("DROP TABLE batch")
            stored_bytes = state.c.stored_bytes + size_bytes * (stop - start)
            connection.execute(state.update().values(stored_bytes=stored_bytes))
    store.database.close()
    store.open()  # builds the search index, as after a migration
    store.database.close()


def _build_document_expression(crop: bytes | None) -> tuple[str, int]:
    """Return SQL for the `document` of a row of the table batch, and a typical `size_bytes`."""
    event = create_event(
        "TEXT", crop, camera="CAMERA", direction="DIRECTION", label="LABEL", role="entry"
    )
    row = build_row(EventRecord(event), 0, 0)
    candidate = """'{"text":"' || %s || '","confidence":0.3}'"""
    alternatives = " || ',' || ".join(
        candidate % text for text in ("text", "'X' || substr(text, 2)", "substr(text, 2)")
    )
    expressions = {
        '"0"': "json_quote(position || '')",
        event.model_dump(mode="json")["end"]: "strftime('%FT%TZ', position / 1000000, 'unixepoch')",
        '"text_confidence":0.98': """'"text_confidence":' || iif(is_uncertain, '0.3', '0.98')""",
        event.candidates[0].to_json().decode(): (
            f"iif(is_uncertain, {alternatives}, {candidate.replace('0.3', '0.98') % 'text'})"
        ),
        '"LABEL"': "json_quote(label)",
        **{"TEXT": "text", "CAMERA": "camera", "DIRECTION": "direction", "entry": "role"},
    }
    parts = re.split(f"({'|'.join(map(re.escape, expressions))})", row["document"])
    return " || ".join(expressions.get(part, f"'{part}'") for part in parts), row["size_bytes"]
