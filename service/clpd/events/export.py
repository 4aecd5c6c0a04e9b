"""Search results as CSV."""

import csv
import io
import re
from collections.abc import Iterator

from pydantic_core import from_json

from clpd.events.queries import SearchQuery
from clpd.events.store import EventStore
from clpd.schemas.events import EventResponse

COLUMNS = (
    *("id", "camera", "start", "end", "text", "text_confidence"),
    *("label", "direction", "role", "arrived", "partial"),
)
_TEXT_INDICES = [COLUMNS.index(name) for name in ("camera", "text", "label")]
# A stored document omits the fields that were not set.
_DEFAULTS = [EventResponse.model_fields[name].default for name in COLUMNS]
_PAGE_SIZE = 500
# Spreadsheets evaluate or convert formulas, numbers (007, 12E3), dates, times and booleans.
_CONVERTIBLE = re.compile(
    r"""
      \W.*
    | (?=.*\d) ( [\d\W] | e(?=[+-]?\d) | [ap]m
      | jan(uary)? | feb(ruary)? | mar(ch)? | apr(il)? | may | june? | july? | aug(ust)?
      | sep(t(ember)?)? | oct(ober)? | nov(ember)? | dec(ember)? )+
    | true | false
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def iter_csv(store: EventStore, query: SearchQuery) -> Iterator[bytes]:
    """Yield all matches as UTF-8 CSV, one page for each chunk. No transaction spans two pages."""
    query = query.model_copy(update={"limit": _PAGE_SIZE})
    documents, cursor = store.search_documents(query)
    # Excel assumes a legacy code page without the byte order mark.
    yield f"{','.join(COLUMNS)}\r\n".encode("utf-8-sig") + _format_rows(documents)
    while cursor:
        documents, cursor = store.search_documents(query.model_copy(update={"cursor": cursor}))
        yield _format_rows(documents)


def protect_cell(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would not keep as it is."""
    return f"'{text}" if _CONVERTIBLE.fullmatch(text) else text


def _format_rows(documents: list[str]) -> bytes:
    output = io.StringIO()
    # Quoted, so that a semicolon in a label starts no cell where that is the list separator.
    writer = csv.writer(output, quoting=csv.QUOTE_STRINGS)
    for document in documents:
        cells = list(map(from_json(document).get, COLUMNS, _DEFAULTS, strict=True))
        for index in _TEXT_INDICES:
            cells[index] = cells[index] and protect_cell(cells[index])
        writer.writerow(cells)
    return output.getvalue().encode()
