"""Whole files, TFRecord files and graphs on disk."""

from __future__ import annotations

import zlib
from typing import Any, ClassVar, Self

from headrace.core import errors
from headrace.core.tensor import Tensor
from headrace.core.variable import Variable
from headrace.formats import filesystem
from headrace.ops import files

__all__ = [
    "TFRecordOptions",
    "TFRecordWriter",
    "match_filenames_once",
    "matching_files",
    "read_file",
    "write_file",
    "write_graph",
]


def read_file(filename: Any, name: str | None = None) -> Tensor:
    """All the bytes of a file, as a scalar string."""
    return files.read_file(filename, name=name)


def write_file(filename: Any, contents: Any, name: str | None = None) -> Any:
    """Replaces a file's contents, all or nothing, and makes its directory if need be."""
    return files.write_file(filename, contents, name=name)


def matching_files(pattern: Any, name: str | None = None) -> Tensor:
    """The sorted paths that match a pattern, or any of a vector of them."""
    return files.matching_files(pattern, name=name)


def match_filenames_once(pattern: Any, name: str | None = None) -> Variable:
    """A variable that holds the paths that match now."""
    name = name or "matching_filenames"
    return Variable(matching_files(pattern), trainable=False, validate_shape=False, name=name)


def write_graph(graph_or_graph_def: Any, logdir: Any, name: str, as_text: bool = True) -> str:
    """Writes a graph's GraphDef to the file `name` in `logdir`, and gives the file's path."""
    from google.protobuf import text_format

    proto = graph_or_graph_def
    if hasattr(proto, "as_graph_def"):
        proto = proto.as_graph_def()
    if as_text:
        data = text_format.MessageToString(proto).encode()
    else:
        data = proto.SerializeToString(deterministic=True)
    path = filesystem.join(logdir, name)
    filesystem.make_directories(filesystem.parent(path))
    filesystem.write_bytes(path, data)
    return path


class TFRecordCompressionType:
    """The older names of the compressions."""

    NONE = 0
    ZLIB = 1
    GZIP = 2


class TFRecordOptions:
    """How a TFRecord file is compressed: "", "GZIP" or "ZLIB", and zlib's settings."""

    compression_type_map: ClassVar[dict[int, str]] = dict(enumerate(("", "ZLIB", "GZIP")))

    def __init__(
        self,
        compression_type: str | int | None = None,
        flush_mode: int | None = None,
        input_buffer_size: int | None = None,
        output_buffer_size: int | None = None,
        window_bits: int | None = None,
        compression_level: int | None = None,
        compression_method: int | None = None,
        mem_level: int | None = None,
        compression_strategy: int | None = None,
    ) -> None:
        self.get_compression_type_string(compression_type)
        self.compression_type, self.flush_mode = compression_type, flush_mode
        self.input_buffer_size, self.output_buffer_size = input_buffer_size, output_buffer_size
        self.window_bits, self.compression_level = window_bits, compression_level
        self.compression_method, self.mem_level = compression_method, mem_level
        self.compression_strategy = compression_strategy

    @classmethod
    def get_compression_type_string(cls, options: Any) -> str:
        """The compression's name, from options, a name or a number."""
        if isinstance(options, TFRecordOptions):
            options = options.compression_type
        name = cls.compression_type_map.get(options, options) if options else ""
        if name not in cls.compression_type_map.values():
            raise ValueError(f'The compression must be "", "GZIP" or "ZLIB", not {options!r}.')
        return name

    def _for_zlib(self) -> dict[str, int]:
        settings = {
            "level": self.compression_level,
            "method": self.compression_method,
            "memLevel": self.mem_level,
            "strategy": self.compression_strategy,
        }
        if self.window_bits is not None:
            # zlib's choice of container is part of this number, and must stay the one asked for.
            is_gzip = self.get_compression_type_string(self) == "GZIP"
            settings["wbits"] = abs(self.window_bits) % 16 + 16 * is_gzip
        return {key: value for key, value in settings.items() if value is not None}


class TFRecordWriter:
    """Writes records to a TFRecord file. `options` is a TFRecordOptions or a compression's name."""

    def __init__(self, path: Any, options: Any = None) -> None:
        from headrace.formats.records import RecordWriter

        if not isinstance(options, TFRecordOptions):
            options = TFRecordOptions(options)
        compression = options.get_compression_type_string(options)
        try:
            self._writer = RecordWriter(path, compression, **options._for_zlib())
        except (ValueError, zlib.error):
            raise errors.InvalidArgumentError(
                f"zlib refuses the settings {options._for_zlib()}."
            ) from None
        self._is_closed = False

    def write(self, record: bytes | str) -> None:
        """Appends a record."""
        self._check_open()
        if not isinstance(record, bytes | bytearray | str):
            raise TypeError(f"A record must be bytes, not {type(record).__name__}.")
        self._writer.write(record.encode() if isinstance(record, str) else record)

    def flush(self) -> None:
        """Makes the records so far visible to readers."""
        self._check_open()
        self._writer.flush()

    def close(self) -> None:
        """Finishes the file."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_closed = True
        self._writer.__exit__(*exception)

    def _check_open(self) -> None:
        if self._is_closed:
            raise errors.FailedPreconditionError("This TFRecordWriter has been closed.")
