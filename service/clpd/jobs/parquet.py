"""Conversion between result rows and Parquet. It needs the `parquet` extra."""

from collections.abc import Iterable, Iterator
from itertools import batched
from pathlib import Path
from typing import Any, get_args, get_origin

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from clpd.jobs.inputs import Row, escape_surrogates

_ROWS_PER_GROUP = 2048
_SCALAR_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def write_rows(path: Path, rows: Iterable[Row], row_model: type[BaseModel]) -> None:
    """Write `rows` with the schema of `row_model`. A field that a row omits is null."""
    schema = pa.schema(_convert_annotation(row_model))
    with path.open("wb") as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for group in batched(map(_escape_paths, rows), _ROWS_PER_GROUP, strict=False):
            writer.write_table(pa.Table.from_pylist(list(group), schema))


def read_rows(path: Path) -> Iterator[Row]:
    """Yield the rows of a Parquet file, without their null columns."""
    with path.open("rb") as file:
        for batch in pq.ParquetFile(file).iter_batches(_ROWS_PER_GROUP):
            for row in batch.to_pylist():
                yield {name: value for name, value in row.items() if value is not None}


def _escape_paths(value: Any) -> Any:
    """Parquet strings must be valid UTF-8, and file names need not be."""
    if isinstance(value, dict):
        return {name: _escape_paths(item) for name, item in value.items()}
    return escape_surrogates(value) if isinstance(value, str) else value


def _convert_annotation(annotation: Any) -> pa.DataType:
    if annotation in _SCALAR_TYPES:
        return _SCALAR_TYPES[annotation]
    if not (arguments := get_args(annotation)):
        fields = annotation.model_fields.items()
        return pa.struct({name: _convert_annotation(field.annotation) for name, field in fields})
    # What remains is a homogeneous sequence, or `X | None`.
    item_type = _convert_annotation(arguments[0])
    return pa.list_(item_type) if get_origin(annotation) in (list, tuple) else item_type
