"""The disk cache's size limit, and the command that shows and clears it."""

import os

import pytest

from pykern import cli
from pykern.compiler import cache
from pykern.errors import Error

MEGABYTE = 1 << 20


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYKERN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PYKERN_CACHE_MB", "1")
    return tmp_path / "cache"


@pytest.mark.parametrize("size", [10, 30_000, 400_000])
def test_the_folder_never_passes_the_limit(folder, size):
    for number in range(min(400, 8 * MEGABYTE // size)):
        cache.write(cache.key(number), bytes(size))
        entries = [path for path in folder.iterdir() if not path.name.startswith(".")]
        assert sum(-(-path.stat().st_size // 4096) * 4096 for path in entries) <= MEGABYTE
        if size > 10:
            assert cache.read(cache.key(number)) == bytes(size)
    assert 0 < len(entries) < number


def test_an_entry_in_use_outlives_newer_ones(folder):
    cache.write(cache.key("favourite"), b"kept")
    for number in range(40):
        cache.write(cache.key(number), bytes(100_000))
        os.utime(folder / cache.key(number), (1000 + number,) * 2)
        os.utime(folder / cache.key("favourite"), (1, 1))
        assert cache.read(cache.key("favourite")) == b"kept"
    assert cache.read(cache.key(0)) is None


def test_an_entry_beyond_the_limit_evicts_nothing():
    cache.write(cache.key("small"), b"kept")
    assert cache.remember(cache.key("large"), lambda: bytes(2 * MEGABYTE)) == bytes(2 * MEGABYTE)
    assert cache.read(cache.key("large")) is None
    assert cache.read(cache.key("small")) == b"kept"


def test_a_limit_of_zero_writes_nothing(folder, monkeypatch):
    monkeypatch.setenv("PYKERN_CACHE_MB", "0")
    assert cache.remember(cache.key("entry"), lambda: b"data") == b"data"
    assert not folder.exists()


def test_a_malformed_limit_is_named(monkeypatch):
    monkeypatch.setenv("PYKERN_CACHE_MB", "2G")
    with pytest.raises(Error, match="PYKERN_CACHE_MB is '2G'"):
        cache.write(cache.key("entry"), b"data")


def test_the_command_shows_and_clears_only_its_own_files(folder, capsys):
    assert cli.main(["cache"]) == cli.main(["cache", "--clear"]) == 0
    assert "entries  0" in capsys.readouterr().out
    for number in range(3):
        cache.write(cache.key(number), bytes(100_000))
    (mine := folder / f"{cache.key('mine')}.txt").write_text("mine")

    assert cli.main(["cache"]) == 0
    assert capsys.readouterr().out == f"folder   {folder}\nentries  3\nsize     0.3 MB of at most 1 MB\n"
    assert cli.main(["cache", "--clear"]) == 0
    assert "entries  0" in capsys.readouterr().out
    assert list(folder.iterdir()) == [mine]
