"""Writes rows as JSON, JSON Lines, CSV or Parquet, a batch at a time."""

from collections.abc import Callable, Iterator
from typing import BinaryIO

import pyarrow as pa

from vidgraph.explore.database import connect, quote_name

# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("-", "=", "+", "@", "\t", "\r")


def _as_json_value(name: str, type_: pa.DataType) -> str:
    if not pa.types.is_floating(type_):
        return name
    # Through text, so that a single-precision 0.7 does not become 0.699999988079071.
    value = f"{name}::VARCHAR::DOUBLE" if type_ == pa.float32() else name
    return f"CASE WHEN isfinite({name}) THEN {value} END"


def _as_cell(name: str, type_: pa.DataType) -> str:
    if pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_):
        return name
    if pa.types.is_boolean(type_) or pa.types.is_date(type_):
        return name
    return f"regexp_replace({name}::VARCHAR, '^([{''.join(_FORMULA_STARTS)}])', '''\\1')"


def _converted(
    rows: pa.RecordBatchReader, convert: Callable[[str, pa.DataType], str], outer: str = "*"
) -> Iterator[pa.Table]:
    positions = [f"c{index}" for index in range(len(rows.schema))]  # names may repeat
    columns = ", ".join(
        f"{convert(position, field.type)} AS {quote_name(field.name)}"
        for position, field in zip(positions, rows.schema, strict=True)
    )
    with connect() as connection:
        for batch in rows:
            connection.register("batch", pa.Table.from_batches([batch]).rename_columns(positions))
            sql = f"SELECT {outer} FROM (SELECT {columns} FROM batch) AS vidgraph_row"
            yield connection.sql(sql).to_arrow_table()


def _json_objects(rows: pa.RecordBatchReader) -> Iterator[list[str]]:
    for table in _converted(rows, _as_json_value, "to_json(vidgraph_row)::VARCHAR"):
        if len(table):
            yield table.column(0).to_pylist()


def write_json(rows: pa.RecordBatchReader, file: BinaryIO) -> None:
    """One array, with a row on each line."""
    file.write(b"[")
    for index, objects in enumerate(_json_objects(rows)):
        file.write((("," if index else "") + "\n" + ",\n".join(objects)).encode())
    file.write(b"\n]\n")


def write_json_lines(rows: pa.RecordBatchReader, file: BinaryIO) -> None:
    for objects in _json_objects(rows):
        file.write(("\n".join(objects) + "\n").encode())


def write_csv(rows: pa.RecordBatchReader, file: BinaryIO) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    import pyarrow.csv

    names = [f"'{name}" if name.startswith(_FORMULA_STARTS) else name for name in rows.schema.names]
    pyarrow.csv.write_csv(pa.table([pa.array([], pa.string())] * len(names), names=names), file)
    for table in _converted(rows, _as_cell):
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


def write_parquet(rows: pa.RecordBatchReader, file: BinaryIO) -> None:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetWriter(file, rows.schema, compression="zstd") as writer:
        for batch in rows:
            writer.write_batch(batch)


WRITERS = {
    "json": write_json,
    "jsonl": write_json_lines,
    "csv": write_csv,
    "parquet": write_parquet,
}
