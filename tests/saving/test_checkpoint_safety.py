"""Saving is atomic and durable, and restoring is frugal."""

import errno
import itertools
import os
import shutil
import signal
import threading
import tracemalloc

import numpy as np
import pytest

import headrace as tf
from headrace.formats import filesystem
from headrace.formats.stores import LocalStore

CHANGES = [(LocalStore, name) for name in ("writer", "make_directory", "remove", "move", "sync")]
CHANGES += [(LocalStore, "remove_tree"), (filesystem.File, "write"), (filesystem.File, "close")]
SHARDED = tf.train.CheckpointOptions(
    experimental_sharding_callback=tf.train.experimental.MaxShardSizePolicy(16_000)
)


def at_change(patch, number, act):
    """Calls `act` just before the filesystem is asked for its change of this number."""
    count = itertools.count()

    def counted(method):
        def change(*args):
            if next(count) >= number:
                act(method.__name__)
            return method(*args)

        return change

    for owner, name in CHANGES:
        patch.setattr(owner, name, counted(getattr(owner, name)))


def model(generation):
    # Each variable is larger than a file's buffer, so that it reaches the disk by itself.
    return tf.train.Checkpoint(w=[tf.Variable(np.full(1500, generation)) for _ in range(6)])


def generation_of(path):
    state = model(-1)
    state.read(path).assert_existing_objects_matched()
    (generation,) = np.unique([w.numpy() for w in state.w])
    return generation


def overwrite(folder, state):
    return state.write(folder / "c")


def overwrite_in_shards(folder, state):
    return state.write(folder / "c", SHARDED)


def rotate(folder, state):
    manager = tf.train.CheckpointManager(state, folder, max_to_keep=1)
    return manager.save(int(state.w[0].numpy()[0]))


def current(folder):
    return tf.train.latest_checkpoint(folder) or folder / "c"


def killed(save, number):
    """Whether a process that saves was killed, at this change, before it finished."""
    if (child := os.fork()) == 0:
        try:
            at_change(pytest.MonkeyPatch(), number, lambda _: os.kill(os.getpid(), signal.SIGKILL))
            save()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


@pytest.fixture
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.usefixtures("no_waiting_for_the_disk")
def test_a_process_killed_at_any_point_loses_nothing(tmp_path):
    old, new, newer = map(model, (1, 2, 3))
    points = 0
    for save in overwrite, overwrite_in_shards, rotate:
        seen = []
        for number in itertools.count():
            folder = tmp_path / f"{save.__name__}{number}"
            save(folder, old)
            names = sorted(os.listdir(folder))
            if not killed(lambda: save(folder, new), number):  # noqa: B023
                break
            seen.append(generation_of(current(folder)))
            save(folder, newer)
            assert generation_of(current(folder)) == 3
            if save is not rotate:
                assert sorted(os.listdir(folder)) == names
        assert seen == sorted(seen) and set(seen) == {1, 2}
        points += len(seen)
    assert points >= 200


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.usefixtures("no_waiting_for_the_disk")
def test_a_second_kill_while_recovering_loses_nothing(tmp_path):
    old, new, newer = map(model, (1, 2, 3))
    for number in itertools.count():
        shutil.rmtree(first := tmp_path / "first", ignore_errors=True)
        overwrite(first, old)
        assert killed(lambda: overwrite(first, new), number)
        if generation_of(first / "c") == 2:
            break
    for number in range(12):
        folder = shutil.copytree(first, tmp_path / str(number))
        assert killed(lambda: overwrite(folder, newer), number)  # noqa: B023
        assert generation_of(folder / "c") == 2


@pytest.mark.usefixtures("no_waiting_for_the_disk")
@pytest.mark.parametrize("save", [overwrite, rotate])
def test_a_disk_that_fills_at_any_point_loses_nothing(tmp_path, save):
    def refuse(change):
        if change in ("writer", "make_directory", "move", "sync"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if change == "write":
            raise tf.errors.ResourceExhaustedError("The disk is full.")

    old, new = map(model, (1, 2))
    for number in itertools.count():
        save(folder := tmp_path / str(number), old)
        names = sorted(os.listdir(folder))
        try:
            with pytest.MonkeyPatch.context() as patch:
                at_change(patch, number, refuse)
                save(folder, new)
            break
        except tf.errors.ResourceExhaustedError:
            if generation_of(current(folder)) == 1 and save is overwrite:
                assert sorted(os.listdir(folder)) == names
    assert number > 20 and generation_of(current(folder)) == 2


def test_files_are_synced_before_they_count_and_their_directory_after(tmp_path, monkeypatch):
    events = []
    for name in "sync", "move", "writer":
        method = getattr(LocalStore, name)

        def record(store, path, *rest, name=name, method=method):
            events.append((name, os.path.basename(path)))
            return method(store, path, *rest)

        monkeypatch.setattr(LocalStore, name, record)
    model(1).write(tmp_path / "c")
    marker = next(i for i, (_, path) in enumerate(events) if path.endswith(".whole"))
    assert {("sync", "c.index"), ("sync", "c.data-00000-of-00001")} <= set(events[:marker])
    assert events[marker + 1 :] == [
        ("sync", "c.index.saving"),
        ("move", "c.data-00000-of-00001"),
        ("move", "c.index"),
        ("sync", tmp_path.name),
    ]


@pytest.mark.usefixtures("no_waiting_for_the_disk")
def test_a_reader_sees_whole_checkpoints_while_two_writers_race(tmp_path):
    overwrite(tmp_path, model(1))
    saved = []

    def keep_saving(state):
        saved.extend(overwrite(tmp_path, state) for _ in range(40))

    writers = [threading.Thread(target=keep_saving, args=[model(n)]) for n in (1, 2)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        assert generation_of(tmp_path / "c") in (1, 2)
    assert len(saved) == 80
    assert sorted(os.listdir(tmp_path)) == ["c.data-00000-of-00001", "c.index"]


def test_a_deferred_restore_outlives_the_files(tmp_path):
    path, state = model(1).write(tmp_path / "c"), tf.train.Checkpoint()
    state.read(path)
    model(2).write(path)
    state.w = [tf.Variable(np.full(1500, 0))]
    assert state.w[0].numpy()[0] == 1


@pytest.mark.parametrize("count", [1, 32])
def test_saving_and_restoring_need_little_memory(tmp_path, count):
    weights = [tf.Variable(np.ones((16 << 20) // count, np.uint8)) for _ in range(count)]
    state = tf.train.Checkpoint(weights=weights)
    state.read(state.write(tmp_path / "c"))
    tracemalloc.start()
    for weight in weights:
        weight.assign(np.zeros(weight.shape, np.uint8))
    tracemalloc.reset_peak()
    state.write(tmp_path / "other")
    state.read(tmp_path / "c").assert_consumed()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * (16 << 20)
    assert all(weight.numpy().all() for weight in weights)


def test_restoring_in_place_spares_tensors_and_survives_damage(tmp_path):
    weight = tf.Variable(np.ones(9 << 20, np.uint8))
    state = tf.train.Checkpoint(weight=weight)
    path = state.write(tmp_path / "c")
    before = weight.assign(tf.zeros_like(weight)).read_value()
    state.read(path)
    assert weight.numpy().all() and not before.numpy().any()
    weight.assign(before)
    with open(f"{path}.data-00000-of-00001", "r+b") as file:
        file.seek(8 << 20)
        file.write(b"\7")
    with pytest.raises(tf.errors.DataLossError, match=r"c\.data-00000-of-00001"):
        state.read(path)
    assert not weight.numpy().any()


def test_a_damaged_list_of_checkpoints_is_not_taken_for_an_empty_one(tmp_path):
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "ck')
    with pytest.raises(tf.errors.DataLossError, match="checkpoint"):
        tf.train.latest_checkpoint(tmp_path)
