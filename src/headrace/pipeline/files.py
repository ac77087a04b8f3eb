"""Datasets of the records in files, which are read a block at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import DataLossError, InvalidArgumentError, OpError
from headrace.core.registry import OPS
from headrace.core.spec import Array
from headrace.core.state import using_stack
from headrace.core.tensor import EagerTensor
from headrace.formats import compression
from headrace.formats.lines import lines_in_blocks, whole_lines
from headrace.formats.records import RecordReader
from headrace.pipeline.plan import Cursor, Plan, Run, State, dataset_op, require

_CSV_RECORDS_AT_ONCE = 512


class Files(Plan):
    filenames: Array
    compression_type: str
    buffer_size: int

    gives_runs = True

    def __post_init__(self) -> None:
        compression.checked(self.compression_type)
        shape = self.filenames.shape
        require(
            len(shape) < 2, f"The filenames must be a scalar or a vector, not of shape {shape}."
        )
        require(self.buffer_size >= -1, f"buffer_size cannot be {self.buffer_size}.")

    def blocks(self, path: bytes) -> Iterator[Run | OpError]:
        """The records of one file. It yields an error that spoils one, and raises a worse one."""
        raise NotImplementedError

    def open(self) -> Cursor:
        return _Reading(self)


class _Reading(Cursor):
    def __init__(self, plan: Files) -> None:
        self.plan, self.file, self.given = plan, -1, 0
        self._blocks: Iterator[Run | OpError] = iter(())
        self._block: Run = [np.empty(0)]
        self._start = 0

    def run(self, most: int) -> Run | None:
        while self._start == len(self._block[0]):
            if (block := next(self._blocks, None)) is None:
                if self.file + 1 == self.plan.filenames.size:
                    return None
                self._open(self.file + 1)
            elif isinstance(block, OpError):
                self.given += 1
                raise type(block)(block.message)
            else:
                self._block, self._start = block, 0
        run = [column[self._start : self._start + most] for column in self._block]
        self._start += len(run[0])
        self.given += len(run[0])
        return run

    def next(self) -> Run | None:
        # A view would keep the whole block for as long as one record waits in a buffer.
        run = self.run(1)
        return None if run is None else [column[0, ...].copy() for column in run]

    def _open(self, file: int) -> None:
        self.file, self.given = file, 0
        self._blocks = self.plan.blocks(self.plan.filenames.flat[file])

    def restore(self, state: State) -> None:
        if state["file"] >= 0:
            self._open(state["file"])
        while self.given < state["given"]:
            before = self.given
            try:
                self.run(state["given"] - before)
            except OpError:
                if self.given == before:
                    raise
            if self.given <= before or self.file != state["file"]:
                raise DataLossError("A file has fewer records than when the position was saved.")


def _column(records: list[bytes]) -> Run:
    return [np.fromiter(records, object, len(records))]


_FILES = "filenames: string, compression_type: string, buffer_size: int64"
_UNDESCRIBED = ["output_types", "output_shapes"]


@dataset_op(f"TFRecordDataset({_FILES})", stateful=True, lacks=_UNDESCRIBED)
class TFRecords(Files):
    """The records of TFRecord files."""

    filenames: Array
    compression_type: str
    buffer_size: int

    def blocks(self, path: bytes) -> Iterator[Run]:
        with RecordReader(path, self.compression_type) as reader:
            yield from map(_column, iter(reader.read_many, []))


@dataset_op(f"TextLineDataset({_FILES})", stateful=True, lacks=_UNDESCRIBED)
class TextLines(Files):
    """The lines of text files."""

    filenames: Array
    compression_type: str
    buffer_size: int

    def blocks(self, path: bytes) -> Iterator[Run]:
        yield from map(_column, lines_in_blocks(path, self.compression_type))


@dataset_op(
    "FixedLengthRecordDatasetV2(filenames: string, header_bytes: int64, record_bytes: int64, "
    "footer_bytes: int64, buffer_size: int64, compression_type: string)",
    stateful=True,
    lacks=_UNDESCRIBED,
)
class FixedLengthRecords(Files):
    """Records of one length, which lie between a header and a footer."""

    filenames: Array
    header_bytes: int
    record_bytes: int
    footer_bytes: int
    buffer_size: int
    compression_type: str

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.record_bytes > 0 and min(self.header_bytes, self.footer_bytes) >= 0,
            "A record needs a positive length, and a header and a footer one of 0 or more, but "
            f"they have {self.record_bytes}, {self.header_bytes} and {self.footer_bytes} bytes.",
        )

    def blocks(self, path: bytes) -> Iterator[Run]:
        size, framing = self.record_bytes, self.header_bytes + self.footer_bytes
        with compression.Input(path, self.compression_type) as file:
            if not file.compression and (body := file.file.size() - framing) % size:
                raise InvalidArgumentError(
                    f"{file.path} has {body} bytes of records, which {size} does not divide."
                )
            file.seek(self.header_bytes)
            held = bytearray()
            for block in iter(file.read, b""):
                held += block
                if (end := (len(held) - self.footer_bytes) // size * size) > 0:
                    data = bytes(held[:end])
                    del held[:end]
                    yield _column([data[start : start + size] for start in range(0, end, size)])
            if len(held) != self.footer_bytes:
                raise DataLossError(f"{file.path} ends within a record, at offset {file.position}.")


def csv_records(
    path: bytes, compression_type: str, delimiter: bytes, quoted: bool
) -> Iterator[bytes]:
    """The lines of a CSV file, with those that a quoted field spans joined."""
    comma, text = re.escape(delimiter), b'"(?:[^"]|"")*+'
    ends_in_quotes = re.compile(b'(?:(?:%b"|(?!")[^%b]*+)%b)*+%b' % (text, comma, comma, text))
    pieces = whole_lines(path, compression_type)
    started: list[bytes] = []
    for line in chain.from_iterable(piece.splitlines(keepends=True) for piece in pieces):
        within = b'"' + line if started else line
        if quoted and b'"' in within and ends_in_quotes.fullmatch(within):
            started.append(line)
        else:
            yield b"".join([*started, line.rstrip(b"\r\n")])
            started = []
    if started:
        yield b"".join(started)


@dataset_op(
    f"CSVDatasetV2({_FILES}, header: bool, field_delim: string, use_quote_delim: bool, "
    "na_value: string, select_cols: int64, record_defaults: *output_types, exclude_cols: int64)",
    stateful=True,
    lacks=["metadata"],
)
class CsvRows(Files):
    """The chosen columns of the rows of CSV files."""

    filenames: Array
    compression_type: str
    buffer_size: int
    header: bool
    field_delim: str
    use_quote_delim: bool
    na_value: str
    select_cols: Array
    record_defaults: list[Array]
    exclude_cols: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(self.field_delim.encode()) == 1, "field_delim must be a single byte.")
        require(
            not (self.select_cols.size and self.exclude_cols.size),
            "Give select_cols or exclude_cols, not both.",
        )
        for columns in (self.select_cols, self.exclude_cols):
            require(
                (np.diff(columns, prepend=-1) > 0).all(),
                f"Column numbers must be 0 or more and rise, unlike {columns.tolist()}.",
            )
        self._decoded([])

    def _decoded(self, records: list[bytes]) -> Run:
        columns = self.select_cols
        if self.exclude_cols.size:
            count = len(self.record_defaults) + self.exclude_cols.size
            columns = np.setdiff1d(range(count), self.exclude_cols)
        attrs: dict[str, Any] = {"select_cols": tuple(columns.tolist()), "na_value": self.na_value}
        attrs |= {"field_delim": self.field_delim, "use_quote_delim": self.use_quote_delim}
        with using_stack():
            texts = EagerTensor(_column(records)[0], dtypes.string)
            return [x._array for x in OPS["DecodeCSV"](texts, self.record_defaults, **attrs)]

    def blocks(self, path: bytes) -> Iterator[Run | OpError]:
        delimiter = self.field_delim.encode()
        rows = enumerate(
            csv_records(path, self.compression_type, delimiter, self.use_quote_delim), 1
        )
        if self.header and next(rows, None) is None:
            raise InvalidArgumentError(f"{path.decode(errors='replace')} has no header line.")
        # With one column a blank line is a missing value, and with more it is no row at all.
        keeps_blanks = len(self.record_defaults) == 1 and not self.select_cols.any()
        kept = (row for row in rows if row[1] or keeps_blanks)
        while block := list(islice(kept, _CSV_RECORDS_AT_ONCE)):
            yield from self._parsed(block, path)

    def _parsed(self, rows: list[tuple[int, bytes]], path: bytes) -> list[Run | OpError]:
        try:
            return [self._decoded([record for _, record in rows])]
        except InvalidArgumentError as error:
            if len(rows) == 1:
                place = f"Row {rows[0][0]} of {path.decode(errors='replace')}"
                return [InvalidArgumentError(f"{place} cannot be read. {error.message}")]
        half = len(rows) // 2
        return self._parsed(rows[:half], path) + self._parsed(rows[half:], path)
