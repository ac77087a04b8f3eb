"""The checkpoint formats: exchange with TensorFlow, and damaged files."""

import struct
import tracemalloc
from pathlib import Path

import cramjam
import numpy as np
import pytest

import headrace as tf
from headrace.formats import bundle, table
from headrace.formats.checksums import masked_crc32c
from parity import assert_same_error

NUMBERS = "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 complex64 complex128 bool"


def samples(tf, old=False):
    grid = np.arange(12).reshape(3, 4)
    names = NUMBERS.split() + ([] if old else ["bfloat16", "uint32", "uint64"])
    return {name: tf.cast(grid, name) for name in names} | {
        "strings": tf.constant([[b"", b"\0\xff"], [b"x" * 300, "é".encode()]]),
        "scalar": tf.constant(2.5),
        "transposed": tf.transpose(tf.constant(grid)),
        "empty": tf.zeros([0, 3]),
    }


def save(tf, prefix, tensors):
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )


def restore(tf, prefix, name, dtype, spec=""):
    return tf.raw_ops.RestoreV2(
        prefix=str(prefix), tensor_names=[name], shape_and_slices=[spec], dtypes=[dtype]
    )[0].numpy()


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(params=["to TensorFlow", "from TensorFlow"])
def writer_and_reader(request, reference):
    return (tf, reference) if request.param == "to TensorFlow" else (reference, tf)


def test_a_bundle_has_the_bytes_that_tensorflow_writes(reference, tmp_path):
    for system, folder in (tf, "ours"), (reference, "theirs"):
        many = {f"layer/{i}/kernel": system.constant(i) for i in range(40)}
        save(system, tmp_path / folder / "c", samples(system) | many)
    assert files(tmp_path / "ours") == files(tmp_path / "theirs")


@pytest.mark.parametrize("old", [False, True], ids=["bundle", "V1"])
def test_every_dtype_crosses_over(writer_and_reader, tmp_path, old):
    writer, reader = writer_and_reader
    tensors, prefix = samples(writer, old), str(tmp_path / "c")
    if old:
        del tensors["empty"]
        writer.raw_ops.Save(filename=prefix, tensor_names=list(tensors), data=[*tensors.values()])
        del tensors["float16"], tensors["uint16"]  # TensorFlow writes these but cannot read them.
    else:
        save(writer, prefix, tensors)
    for name, tensor in tensors.items():
        value = restore(reader, prefix, name, reader.as_dtype(tensor.dtype.name))
        np.testing.assert_array_equal(value, tensor.numpy(), strict=True)


def test_an_index_of_many_blocks_is_read_by_tensorflow(reference, tmp_path):
    tensors = {f"{i:04}" + "x" * 2000: tf.constant(i) for i in range(300)}
    save(tf, tmp_path / "c", tensors)
    reader = reference.train.load_checkpoint(str(tmp_path / "c"))
    assert [reader.get_tensor(name) for name in tensors] == list(range(300))


@pytest.mark.parametrize("old", [False, True], ids=["bundle", "V1"])
def test_slices_in_several_shards_cross_over(writer_and_reader, tmp_path, old):
    writer, reader = writer_and_reader
    whole = np.arange(9000 * 3, dtype=np.float32).reshape(9000, 3)
    cuts = {"0,70:-": whole[:70], "70,8930:0,1": whole[70:, :1], "70,8930:1,2": whole[70:, 1:]}
    parts = [str(tmp_path / "parts" / str(i)) for i in range(3)]
    (tmp_path / "parts").mkdir()
    for part, (cut, value) in zip(parts, cuts.items(), strict=True):
        specs = [f"9000 3 {cut}"]
        if old:
            writer.raw_ops.SaveSlices(
                filename=part, tensor_names=["w"], shapes_and_slices=specs, data=[value]
            )
        else:
            writer.raw_ops.SaveV2(
                prefix=part, tensor_names=["w"], shape_and_slices=specs, tensors=[value]
            )
    prefix = str(tmp_path / ("parts/?" if old else "c"))
    if not old:
        writer.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=prefix)
        assert sorted(files(tmp_path)) == [*(f"c.data-0000{i}-of-00003" for i in "012"), "c.index"]
    np.testing.assert_array_equal(restore(reader, prefix, "w", reader.float32), whole)
    middle = restore(reader, prefix, "w", reader.float32, "9000 3 60,20:0,2")
    np.testing.assert_array_equal(middle, whole[60:80, :2])


def test_shard_names():
    assert tf.raw_ops.ShardedFilename(basename="a", shard=1, num_shards=12) == b"a-00001-of-00012"
    assert tf.raw_ops.ShardedFilespec(basename="a", num_shards=12) == b"a-?????-of-00012"


def test_single_tensors_are_restored_by_the_old_ops(tmp_path):
    path = str(tmp_path / "c")
    tf.raw_ops.Save(filename=path, tensor_names=["a"], data=[[1, 2, 3]])
    whole = tf.raw_ops.Restore(file_pattern=path, tensor_name="a", dt=tf.int32)
    part = tf.raw_ops.RestoreSlice(
        file_pattern=path, tensor_name="a", shape_and_slice="3 1,2", dt=tf.int32
    )
    assert (whole.numpy().tolist(), part.numpy().tolist()) == ([1, 2, 3], [2, 3])


@pytest.mark.parametrize(
    ("prefix", "name", "dtype", "spec"),
    [
        ("c", "b", "int32", ""),
        ("d", "a", "int32", ""),
        ("c", "a", "float32", ""),
        ("c", "a", "int32", "4 0,2"),
        ("c", "a", "int32", "3 x"),
    ],
)
def test_restore_refuses_as_tensorflow_does(tmp_path, prefix, name, dtype, spec):
    save(tf, tmp_path / "c", {"a": tf.constant([1, 2, 3])})
    assert_same_error(lambda tf: restore(tf, tmp_path / prefix, name, tf.as_dtype(dtype), spec))


def snappy_table(rows, claimed=None):
    """A table whose one data block is compressed."""
    block = table._BlockBuilder()
    for key in sorted(rows):
        block.add(key, rows[key])
    block.append_to(plain := bytearray())
    packed = claimed or bytes(cramjam.snappy.compress_raw(bytes(plain[:-5])))
    data = bytearray(packed + struct.pack("<BI", 1, masked_crc32c(packed + b"\1")))
    index = table._BlockBuilder()
    index.add(b"\xff", table.varint(0) + table.varint(len(packed)))
    handles = table._BlockBuilder().append_to(data) + index.append_to(data)
    return bytes(data + handles.ljust(40, b"\0") + table._MAGIC)


def test_a_compressed_index_is_read(reference, tmp_path):
    save(tf, tmp_path / "c", samples(tf))
    index = tmp_path / "c.index"
    index.write_bytes(snappy_table(table.decode(index.read_bytes())))
    assert restore(tf, tmp_path / "c", "scalar", tf.float32) == 2.5
    assert restore(reference, tmp_path / "c", "scalar", reference.float32) == 2.5


def read_all(prefix):
    reader = tf.train.load_checkpoint(prefix)
    return {name: reader.get_tensor(name).tolist() for name in reader.get_variable_to_shape_map()}


@pytest.mark.parametrize("name", ["c.index", "c.data-00000-of-00001", "old"])
def test_every_cut_and_altered_byte_is_noticed_or_harmless(tmp_path, name):
    tensors = {"a": tf.constant([1.0, 2.0]), "s": tf.constant(["ab", "c"])}
    save(tf, tmp_path / "c", tensors)
    tf.raw_ops.Save(filename=str(tmp_path / "old"), tensor_names=["a"], data=[tensors["a"]])
    path, prefix = tmp_path / name, tmp_path / name.partition(".")[0]
    good, expected = path.read_bytes(), read_all(prefix)
    for position in range(len(good)):
        path.write_bytes(good[:position])
        with pytest.raises(tf.errors.DataLossError, match=name):
            read_all(prefix)
        path.write_bytes(good[:position] + bytes([good[position] ^ 0x41]) + good[position + 1 :])
        try:
            assert read_all(prefix) == expected
            assert "data" not in name
        except tf.errors.DataLossError as error:
            assert name in error.message


@pytest.mark.parametrize("lie", ["size", "shape", "strings", "slices", "snappy"])
def test_false_sizes_allocate_nothing(tmp_path, lie):
    save(tf, tmp_path / "c", {"a": tf.constant(["x"] if lie == "strings" else [1.0])})
    index = Path(tmp_path / "c.index")
    rows = table.decode(index.read_bytes())
    entry = bundle._Entry.FromString(rows[b"a"])
    entry.shape.dim[0].size = 1 << 28
    if lie == "size":
        entry.size = 1 << 30
    if lie == "slices":
        entry.slices.add().extent.add()
    rows[b"a"] = entry.SerializeToString()
    index.write_bytes(snappy_table(rows, table.varint(1 << 30) if lie == "snappy" else None))
    tracemalloc.start()
    with pytest.raises(tf.errors.DataLossError, match=r"c\.(index|data)"):
        read_all(tmp_path / "c")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 24


def test_saving_over_a_sharded_checkpoint_leaves_no_old_shards(tmp_path):
    state = tf.train.Checkpoint(w=tf.Variable(tf.range(100)))
    policy = tf.train.experimental.MaxShardSizePolicy(100)
    state.write(tmp_path / "c", tf.train.CheckpointOptions(experimental_sharding_callback=policy))
    assert len(files(tmp_path)) > 4
    state.write(tmp_path / "c")
    assert sorted(files(tmp_path)) == ["c.data-00000-of-00001", "c.index"]
