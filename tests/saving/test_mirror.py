"""Copying a run folder by a stream of messages."""

import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from tfagents_lite.saving import files, mirror
from tfagents_lite.saving.mirror import Commit, Piece, Receiver, Sender

NAMES = "metrics.jsonl", "config.json", "checkpoints/step-1", "checkpoints/step-2", "export/a/1"


def contents(root):
    return {p.relative_to(root): p.is_dir() or p.read_bytes() for p in root.rglob("*")}


def change(root, name, how, data):
    if "." in name and how != "remove":
        with (root / name).open(how) as file:
            file.write(data)
        return
    files.remove(root / name)
    if how != "remove":
        (root / name).mkdir(parents=True)
        (root / name / "state.json").write_bytes(data)


CHANGE = st.tuples(st.sampled_from(NAMES), st.sampled_from(["ab", "wb", "remove"]))


@given(st.lists(st.lists(CHANGE, max_size=3), max_size=6))
def test_the_copy_follows_any_changes(rounds):
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        source, copy, size = Path(one), Path(other), 0
        sender, receiver = Sender(source), Receiver(copy)
        for changes in rounds:
            for name, how in changes:
                size += 1
                change(source, name, how, bytes([size]) * size)
            for message in sender.changes():
                receiver.take(message)
            assert contents(copy) == contents(source)
        assert not list(sender.changes())


def test_a_log_is_sent_only_from_where_it_grew(tmp_path):
    sender = Sender(tmp_path)
    for data in (b"one", b"two"):
        change(tmp_path, "metrics.jsonl", "ab", data)
        sent = list(sender.changes())
    assert sent == [Piece("metrics.jsonl", b"two", appends=True), Commit([])]


def test_a_stream_that_breaks_off_leaves_the_earlier_checkpoint_and_the_users_files(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(mirror, "PIECE_BYTES", 2)
    source, copy = tmp_path / "source", tmp_path / "copy"
    change(source, "checkpoints/step-1", "wb", b"first")
    sender, receiver = Sender(source), Receiver(copy)
    for message in sender.changes():
        receiver.take(message)
    (copy / "checkpoints/step-1/notes.txt").write_text("mine")
    before = contents(copy)
    change(source, "checkpoints/step-1", "remove", b"")
    change(source, "checkpoints/step-2", "wb", b"second")
    messages = list(sender.changes())
    for message in messages[:-2]:
        receiver.take(message)
    receiver.close()
    assert contents(copy) == before
    for message in messages:
        receiver.take(message)
    left = {path.as_posix(): x for path, x in contents(copy).items() if x is not True}
    assert left == {
        "checkpoints/step-1/notes.txt": b"mine",
        "checkpoints/step-2/state.json": b"second",
    }
