"""SQLite's search index: blocks of 4,096 slots in position order, which a search scans.

Adding or removing an event overwrites bits of one block, so its cost does not depend on the size
of the store, and it leaves no trace. An inverted index has neither property: it merges segments
during inserts, deletes from a page for each term, and its B-tree keeps stray copies of terms.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, islice
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, bindparam, case, column, func, select, table

from clpd.events.bit_planes import (
    PLANE_GROUPS,
    TextMatcher,
    Words,
    build_whole_plate_pattern,
    encode_slots,
    match_attribute,
    pack_planes,
)
from clpd.events.index import (
    MAX_POSITION,
    Attributes,
    IndexEntry,
    IndexQuery,
    get_possible_plates,
)
from clpd.events.tables import IS_LIVE, events
from clpd.schemas.events import EventResponse
from clpd.text.recognition import HIGH_CONFIDENCE

BLOCK_SLOTS = 4096
# Blocks matched at once. A power of two would map their planes to the same cache sets.
_MAX_CHUNK_BLOCKS = 45
_MAX_VERIFIED_CANDIDATES = 500  # in one statement
_POSITION_TYPE = np.dtype("<i8")

_blocks = table("clpd_index_blocks", *map(column, ("first_position", "positions", *PLANE_GROUPS)))
_key = _blocks.c.first_position
_IS_BLOCK = _key == bindparam("key")
_SELECT_BLOCK = select(_blocks).where(_key <= bindparam("position")).order_by(_key.desc()).limit(1)
_SELECT_POSITIONS = select(_blocks.c.positions).where(_IS_BLOCK)
_SELECT_PLANES = {
    group: select(_blocks.c[group])
    .where(_key.between(bindparam("min"), bindparam("max")))
    .order_by(_key.desc())
    for group in PLANE_GROUPS
}
_UPDATE_BLOCK = _blocks.update().where(_IS_BLOCK)


@dataclass
class _Block:
    """One row. All slots of an event are in the same block.

    Attributes:
        key: The first slot's position. None if the row does not exist yet.
        planes: Each group's planes, with the shape (bit, field, slot / 8).
        positions: Each slot's event, which stays when the slot is cleared. 0 for an unused slot.
    """

    key: int | None
    planes: dict[str, NDArray[np.uint8]]
    positions: NDArray[np.int64]

    @classmethod
    def create(cls) -> Self:
        planes = {
            group: np.zeros((*shape, BLOCK_SLOTS // 8), np.uint8)
            for group, shape in PLANE_GROUPS.items()
        }
        return cls(None, planes, np.zeros(BLOCK_SLOTS, _POSITION_TYPE))

    @classmethod
    def load(cls, connection: Connection, position: int) -> Self:
        """Return the last block that starts at or before `position`, or else an empty one."""
        if not (row := connection.execute(_SELECT_BLOCK, {"position": position}).first()):
            return cls.create()
        key, positions, *contents = row
        planes = {
            group: np.ndarray((*shape, BLOCK_SLOTS // 8), np.uint8, bytearray(content))
            for (group, shape), content in zip(PLANE_GROUPS.items(), contents, strict=True)
        }
        return cls(key, planes, np.frombuffer(bytearray(positions), _POSITION_TYPE))

    @property
    def used_count(self) -> int:
        return int(np.count_nonzero(self.positions))

    def append(self, slots: Sequence[bytes], positions: Sequence[int]) -> None:
        start = self.used_count
        self.positions[start : start + len(slots)] = positions
        first_byte, skipped_count = divmod(start, 8)
        for group, packed in pack_planes(slots, skipped_count).items():
            self.planes[group][..., first_byte : first_byte + packed.shape[-1]] |= packed

    def clear(self, positions: Sequence[int]) -> None:
        kept = np.packbits(np.isin(self.positions, positions, invert=True))
        for planes in self.planes.values():
            planes &= kept

    def save(self, connection: Connection) -> None:
        """The row's size never changes, so SQLite writes only the pages that differ."""
        values: dict[str, object] = {group: planes.data for group, planes in self.planes.items()}
        values["positions"] = self.positions.data
        if not self.planes["camera"].any():  # every event has one
            connection.execute(_blocks.delete().where(_IS_BLOCK), {"key": self.key})
        elif self.key is None:
            key = int(self.positions[0])
            connection.execute(_blocks.insert(), values | {"first_position": key})
        else:
            connection.execute(_UPDATE_BLOCK, values | {"key": self.key})


def add_entries(connection: Connection, entries: Iterable[IndexEntry]) -> None:
    """Append events, in ascending order of position."""
    block, slots, positions = _Block.load(connection, MAX_POSITION), list[bytes](), list[int]()
    free_count = len(block.positions) - block.used_count
    for entry in entries:
        own_slots = encode_slots(entry)
        if len(slots) + len(own_slots) > free_count:
            block.append(slots, positions)
            block.save(connection)
            block, slots, positions, free_count = _Block.create(), [], [], BLOCK_SLOTS
        slots += own_slots
        positions += [entry.position] * len(own_slots)
    if slots:
        block.append(slots, positions)
        block.save(connection)


def add_unindexed_events(connection: Connection) -> None:
    """Index the events after the last indexed one. That is all, once a migration has emptied it."""
    last_position = int(_Block.load(connection, MAX_POSITION).positions.max())
    is_uncertain = func.json_extract(events.c.document, "$.text_confidence") < HIGH_CONFIDENCE
    rows = select(
        *events.c["position", "plate_key"],
        case((is_uncertain, events.c.document)),
        *events.c[Attributes._fields],
    ).where(events.c.position > last_position, IS_LIVE)

    def iter_entries() -> Iterator[IndexEntry]:
        ordered_rows = connection.execute(rows.order_by(events.c.position)).yield_per(BLOCK_SLOTS)
        for position, plate_key, document, *attributes in ordered_rows:
            plates: Collection[str] = [plate_key] if plate_key else []
            if document:
                plates = get_possible_plates(EventResponse.model_validate_json(document))
            yield IndexEntry(position, plate_key, plates, Attributes(*attributes))

    add_entries(connection, iter_entries())


def remove_entries(connection: Connection, positions: Collection[int]) -> None:
    """Clear the slots of indexed events, and drop the blocks that are then empty."""
    remaining = sorted(positions)
    while remaining:
        block = _Block.load(connection, remaining[-1])
        block.clear(remaining)
        block.save(connection)
        remaining = [position for position in remaining if block.key and position < block.key]


def find_positions(connection: Connection, query: IndexQuery) -> list[int]:
    """Run a query that needs the index."""
    positions: list[int] = []
    candidates = _iter_candidates(connection, query)
    # The first batch usually suffices. Later ones are larger, in case few candidates match.
    batch_size = min(query.limit, _MAX_VERIFIED_CANDIDATES)
    while len(positions) < query.limit and (batch := list(islice(candidates, batch_size))):
        matches = select(events.c.position).where(events.c.position.in_(batch), *query.conditions)
        positions += connection.scalars(matches.order_by(events.c.position.desc()))
        batch_size = min(2 * batch_size, _MAX_VERIFIED_CANDIDATES)
    return positions[: query.limit]


def _iter_candidates(connection: Connection, query: IndexQuery) -> Iterator[int]:
    """Yield each position in the query's range that has a matching slot, in descending order."""
    first_key = select(func.max(_key)).where(_key <= query.min_position).scalar_subquery()
    in_range = _key.between(func.coalesce(first_key, 0), query.max_position)
    keys = connection.scalars(select(_key).where(in_range).order_by(_key.desc())).all()
    patterns = (
        [build_whole_plate_pattern(query.whole_plate)] if query.whole_plate else query.patterns
    )
    matcher = TextMatcher(patterns) if patterns else None
    # A search for a common text ends in the first, small chunk.
    for chunk in filter(None, (keys[:2], *batched(keys[2:], _MAX_CHUNK_BLOCKS, strict=False))):
        for key, matches in _match_blocks(connection, chunk, matcher, query.attributes).items():
            content = connection.execute(_SELECT_POSITIONS, {"key": key}).scalar_one()
            is_match = np.unpackbits(matches.view(np.uint8)).view(bool)
            positions = np.frombuffer(content, _POSITION_TYPE)[is_match][::-1]
            is_in_range = (positions >= query.min_position) & (positions <= query.max_position)
            yield from dict.fromkeys(positions[is_in_range].tolist())


def _match_blocks(
    connection: Connection, keys: Sequence[int], matcher: TextMatcher | None, attributes: Attributes
) -> dict[int, Words]:
    """Return the matching slots of each block that has any.

    `keys` are those of consecutive blocks, in descending order.
    """

    def load_planes(group: str) -> Words:
        rows = connection.scalars(_SELECT_PLANES[group], {"min": keys[-1], "max": keys[0]}).all()
        shape = *PLANE_GROUPS[group], BLOCK_SLOTS // 64
        return np.concatenate([np.ndarray(shape, np.uint64, row) for row in rows], axis=-1)

    if matcher:
        matches = matcher.match([plane for group in matcher.groups for plane in load_planes(group)])
    else:
        matches = np.full(len(keys) * BLOCK_SLOTS // 64, 2**64 - 1, np.uint64)
    for name, value in attributes._asdict().items():
        if value is not None and matches.any():
            matches &= match_attribute(load_planes(name), value)
    by_block = matches.reshape(len(keys), -1)
    return {keys[index]: by_block[index] for index in np.flatnonzero(by_block.any(axis=1)).tolist()}
