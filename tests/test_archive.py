import errno
import itertools
import os
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from fastrl._base import archive

ARRAYS = {
    "table": np.asfortranarray(np.arange(6.0).reshape(2, 3)),
    "scalar": np.array(7, np.uint64),
    "nothing/at all": np.zeros((0, 3), np.bool_),
}


@pytest.fixture
def path(tmp_path):
    archive.save(tmp_path / "saved", "Thing", 2, {"rate": 0.1, "big": 2**64 - 1}, ARRAYS)
    return tmp_path / "saved"


def assert_whole(path):
    with archive.load(path, "Thing", 3) as saved:
        version, settings = saved.version, saved.settings
        arrays = {name: saved[name] for name in saved.names}
    assert (version, settings) == (2, {"rate": 0.1, "big": 2**64 - 1})
    assert list(arrays) == list(ARRAYS)
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], array, strict=True)


def test_round_trip_in_a_file_that_numpy_opens(path):
    assert_whole(path)
    with np.load(path, allow_pickle=False) as plain:
        np.testing.assert_array_equal(plain["table"], ARRAYS["table"])


def test_pieces_stream_without_a_second_copy(path):
    wide, back = np.random.default_rng(0).random((2, 4000, 1000))

    def pieces(array):
        return archive.Pieces((4000, 500), array.dtype, [array[9:, ::2], array[:9, ::2]])

    tracemalloc.start()
    archive.save(path, "Thing", 1, {}, {"half": pieces(wide)})
    with archive.load(path, "Thing", 1) as saved:
        saved.read_into("half", pieces(back))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(back[:, ::2], wide[:, ::2])
    assert peak < wide.nbytes / 8


def test_a_cut_file_is_refused(path):
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="saved: is damaged"):
            assert_whole(path)


def test_a_flipped_bit_is_refused_or_harmless(path):
    whole, refused = path.read_bytes(), 0
    for place in range(len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 8
        path.write_bytes(damaged)
        try:
            assert_whole(path)
        except ValueError:
            refused += 1
    assert refused > len(whole) / 2


def test_foreign_files_are_refused(path):
    with pytest.raises(ValueError, match="holds a Thing, not a Other"):
        archive.load(path, "Other", 2).__enter__()
    with pytest.raises(ValueError, match="format version 2, and this fastrl reads up to 1"):
        archive.load(path, "Thing", 1).__enter__()
    for foreign in {"q": np.zeros(3)}, {"fastrl": np.array([{}])}:
        np.savez(path.with_suffix(".npz"), **foreign)
        with pytest.raises(ValueError, match="not a fastrl checkpoint"):
            assert_whole(path.with_suffix(".npz"))
    with pytest.raises(FileNotFoundError):
        assert_whole(path.with_name("missing"))


def test_a_failed_save_leaves_the_old_file_and_no_litter(path, interrupt):
    def fill_the_disk():
        yield np.zeros(4)
        raise OSError(errno.ENOSPC, "No space left on device")

    failing = archive.Pieces((8,), np.dtype(float), fill_the_disk())
    with pytest.raises(OSError, match="No space"):
        archive.save(path, "Thing", 2, {}, {"a": failing})
    endless = archive.Pieces((2**40,), np.dtype(float), itertools.repeat(np.zeros(4)))
    interrupt(lambda: archive.save(path, "Thing", 2, {}, {"a": endless}), after=0.05)
    with pytest.raises(TypeError, match="a: holds Python objects"):
        archive.save(path, "Thing", 2, {}, {"a": np.array([{}])})
    with pytest.raises(ValueError, match="not a regular file"):
        archive.save(path.parent, "Thing", 2, {}, {})
    assert_whole(path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.posix
def test_a_kill_in_mid_save_leaves_the_old_file(path):
    script = """
import os
import signal, numpy
from fastrl._base import archive
def die():
    yield numpy.zeros(10**6)
    signal.raise_signal(signal.SIGKILL)
archive.save("saved", "Thing", 2, {}, {"a": archive.Pieces((10**7,), numpy.dtype(float), die())})
"""
    child = subprocess.run([sys.executable, "-c", script], cwd=path.parent)
    assert child.returncode == -signal.SIGKILL
    assert_whole(path)


@pytest.mark.posix
def test_saving_again_keeps_links_and_permissions(path):
    link = path.with_name("latest")
    link.symlink_to(path)
    path.chmod(0o600)
    archive.save(link, "Thing", 2, {"rate": 0.1, "big": 2**64 - 1}, ARRAYS)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_write_protected_file_is_kept(path):
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="saved is write-protected"):
        archive.save(path, "Other", 1, {}, {})
    assert_whole(path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.posix
def test_the_file_is_synced_before_it_takes_its_name_and_the_folder_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "saved", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    archive.save(path, "Thing", 1, {}, {})
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]
