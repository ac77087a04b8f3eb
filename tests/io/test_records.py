"""TFRecord files: exchange with TensorFlow, positions, and every kind of damage."""

import gzip
import struct
import tracemalloc

import numpy as np
import pytest

import headrace as tf
from headrace.formats.checksums import crc32c, masked_crc32c
from headrace.formats.records import RecordReader, frame

DataLossError = tf.errors.DataLossError
COMPRESSIONS = ["", "GZIP", "ZLIB"]
_rng = np.random.default_rng(0)
RECORDS = [_rng.bytes(size) for size in (0, 5, 700_000, *_rng.integers(0, 300, 3000))]


def written(path, records, compression="", module=tf):
    with module.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


def until_damage(path, compression=""):
    records = []
    with pytest.raises(DataLossError) as caught, RecordReader(path, compression) as reader:
        while more := reader.read_many(7):
            records += more
    assert str(path) in str(caught.value)
    return records, str(caught.value)


def test_the_checksum_is_castagnolis():
    assert crc32c(b"123456789") == crc32c(b"6789", crc32c(b"12345")) == 0xE3069283


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_each_reads_the_others_files(compression, tmp_path, reference):
    ours = written(tmp_path / "ours", RECORDS, compression)
    theirs = written(tmp_path / "theirs", RECORDS, compression, reference)
    assert list(reference.compat.v1.io.tf_record_iterator(str(ours), compression)) == RECORDS
    assert list(RecordReader(theirs, compression)) == RECORDS


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_positions(compression, tmp_path):
    reader = RecordReader(written(tmp_path / "a", RECORDS, compression), compression)
    assert reader.read_many(2000) == RECORDS[:2000]
    position = reader.tell()
    assert position == sum(len(record) + 16 for record in RECORDS[:2000])
    assert (reader.read_many(5000), reader.read_many()) == (RECORDS[2000:], [])
    reader.seek(position)
    assert list(reader) == RECORDS[2000:]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_reader_follows_a_writer(compression, tmp_path):
    with tf.io.TFRecordWriter(tmp_path / "a", compression) as writer:
        reader = RecordReader(tmp_path / "a", compression)
        for record in b"one", b"two":
            writer.write(record)
            writer.flush()
            assert list(reader) == [record]
    with pytest.raises(tf.errors.FailedPreconditionError):
        writer.write(b"three")


def test_joined_compressed_files(tmp_path):
    (tmp_path / "a").write_bytes(gzip.compress(frame(b"one")) + gzip.compress(frame(b"two")))
    assert list(RecordReader(tmp_path / "a", "GZIP")) == [b"one", b"two"]


def test_damage_anywhere_is_reported_after_the_sound_records(tmp_path):
    path, data = tmp_path / "a", b"".join(map(frame, [b"one", b"two", b"six"]))
    for place in range(19, len(data)):
        flipped = data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]
        for damaged in [flipped, data[:place]] if place % 19 else [flipped]:
            path.write_bytes(damaged)
            records, message = until_damage(path)
            assert records == [b"one", b"two"][: place // 19]
            assert f"offset {place // 19 * 19} " in message


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_a_damaged_compressed_file(compression, tmp_path):
    path = written(tmp_path / "a", RECORDS, compression)
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    assert until_damage(path, compression)[0] == RECORDS
    path.write_bytes(data[:-2000])
    records, message = until_damage(path, compression)
    assert len(records) > 2950 and records == RECORDS[: len(records)] and "cut short" in message


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_the_wrong_compression_is_explained(compression, tmp_path):
    path = tmp_path / "a"
    assert f'type="{compression}"' in until_damage(written(path, [b"a"], compression))[1]
    assert "really compressed" in until_damage(written(path, [b"a"]), compression)[1]


def test_a_false_length_allocates_nothing(tmp_path):
    length = struct.pack("<Q", 2**62)
    header = length + struct.pack("<I", masked_crc32c(length))
    (tmp_path / "a").write_bytes(frame(b"one") + header + bytes(20 << 20))
    tracemalloc.start()
    try:
        assert until_damage(tmp_path / "a")[0] == [b"one"]
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


def test_options(tmp_path):
    stored, packed = (
        written(
            tmp_path / str(level),
            [bytes(5000)],
            tf.io.TFRecordOptions("GZIP", compression_level=level),
        )
        for level in (0, 9)
    )
    assert stored.stat().st_size > 5000 > 100 > packed.stat().st_size
    with pytest.raises(ValueError, match="gzip"):
        tf.io.TFRecordWriter(tmp_path / "a", "gzip")
