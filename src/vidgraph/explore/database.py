"""DuckDB over the committed files of an output folder."""

import glob
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
import pyarrow as pa

from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.tables import TABLES
from vidgraph.store.filesystems import is_local
from vidgraph.store.snapshot import Snapshot

if TYPE_CHECKING:
    from vidgraph.store.ledger import Entry

_BATCH_ROWS = 16_384
_MAX_CONSTANTS = 50


def connect() -> duckdb.DuckDBPyConnection:
    """A connection that downloads nothing and leaves nothing in the working folder."""
    spill = Path(tempfile.gettempdir(), f"vidgraph-duckdb-{uuid.uuid4().hex}")
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(spill),
        }
    )


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError) as error:
        # What follows the blank line is the query again, with a caret under the fault.
        reason = " ".join(str(error).split("\n\nLINE")[0].split())
        raise UsageError(f"The query failed: {reason}") from error


class Database:
    """Each query gets a cursor of its own, with views of only the tables that it reads."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._connection = connect()

    def stream(
        self, sql: str, tables: Iterable[str], values: Mapping[str, Any] | None = None
    ) -> pa.RecordBatchReader:
        """Run `sql` with a view for each of `tables`.

        `values` fill its `$names`, except Arrow tables, which become views.
        """
        parameters = dict(values or {})
        cursor = self._connection.cursor()
        with _plain_errors():
            cursor.execute("SET enable_progress_bar = false")
            for table in tables:
                self._add_view(cursor, table)
            for name in [name for name in parameters if isinstance(parameters[name], pa.Table)]:
                cursor.register(name, parameters.pop(name))
            result = cursor.sql(sql, params=parameters or None)
            if result is None:  # a statement without rows, such as COPY
                result = cursor.sql("SELECT true AS done")
            reader = result.to_arrow_reader(_BATCH_ROWS)

        def batches() -> Iterator[pa.RecordBatch]:
            with cursor, _plain_errors():
                yield from reader

        return pa.RecordBatchReader.from_batches(reader.schema, batches())

    def fetch(
        self, sql: str, tables: Iterable[str], values: Mapping[str, Any] | None = None
    ) -> pa.Table:
        return self.stream(sql, tables, values).read_all()

    def stream_sql(self, sql: str) -> pa.RecordBatchReader:
        """The user's own SQL, with a view for every table."""
        with _plain_errors():
            statements = self._connection.extract_statements(sql)
        if not statements:
            raise UsageError("The SQL is empty. Try: SELECT * FROM relations")
        return self.stream(sql, self.snapshot.tables)

    @cached_property
    def entries(self) -> dict[str, "Entry"]:
        return self.snapshot.entries()

    def _add_view(self, cursor: duckdb.DuckDBPyConnection, table: str) -> None:
        name = table.replace("/", "_")
        if table not in self.snapshot.tables:
            cursor.register(name, TABLES[table].schema().empty_table())
        elif is_local(self.snapshot.filesystem):
            # DuckDB reads every path as a glob, and `key=value` folders as columns.
            paths = [glob.escape(path) for path in self.snapshot.files(table)]
            cursor.register(name, cursor.read_parquet(paths, hive_partitioning=False))
        else:
            cursor.register(name, self.snapshot.dataset(table))
        if name != table:
            cursor.execute(f"CREATE TEMP VIEW {quote_name(table)} AS FROM {name}")


def one_of(column: str, parameter: str, values: list[str]) -> str:
    """A condition that `column` is among the list `$parameter`, which holds `values`."""
    # Constants are checked against Parquet's statistics and dictionaries; a subquery is not.
    if 0 < len(values) <= _MAX_CONSTANTS:
        constants = (f"${parameter}[{index}]" for index in range(1, len(values) + 1))
        return f"{column} IN ({', '.join(constants)})"
    return f"{column} IN (SELECT unnest(${parameter}::VARCHAR[]))"
