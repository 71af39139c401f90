"""Killed processes, full disks, exhausted memory and Ctrl-C leave nothing corrupt and the process usable."""

import errno
import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import pytest

import pykern as pk
from pykern.compiler import cache
from pykern.runtime import tuning

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux's resource limits")


@pytest.fixture(autouse=True)
def heeds_ctrl_c():
    """A shell starts a background job with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


PRELUDE = """
import resource, signal, sys
import numpy as np
import pykern as pk

def count(device):
    kernel = pk.from_source("def count(a):\\n    a[pk.global_id(0)] = pk.global_id(0)")
    kernel[4](a := np.zeros(4, np.int32), device=device)
    assert a.tolist() == [0, 1, 2, 3]

def model(factor):
    graph = pk.Graph()
    weights = graph.constant(np.full((1, 1, 5000), factor, np.float32))
    return graph.compile(pk.ops.mul(graph.input((1, 1, 5000)), weights), device="interpret")

def limit_files(nbytes, fatal):
    '''A write past this length fails as on a full disk, or kills the process in the middle of it.'''
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if fatal else signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, nbytes))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYKERN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def python(text, status=0):
    command = [sys.executable, "-B", "-c", PRELUDE + textwrap.dedent(text)]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == status, result.stderr
    return result.stdout


def test_a_process_killed_while_writing_the_cache(folder):
    python("limit_files(200, fatal=True); count('cpu')", -signal.SIGXFSZ)
    assert [path.stat().st_size for path in folder.glob(".partial-*")] == [200]
    python("count('cpu')")
    assert cache.entries()
    assert all(cache.read(entry.path.name) for entry in cache.entries())
    for leftover in folder.glob(".partial-*"):
        os.utime(leftover, (1, 1))
    cache.trim(cache.limit())
    assert not list(folder.glob(".partial-*"))


def test_a_full_cache_folder(folder):
    python("limit_files(10, fatal=False); count('cpu'); count('cpu')")
    assert list(folder.iterdir()) == []


def test_a_read_only_cache_folder(folder, monkeypatch):
    cache.write(cache.key("old"), b"kept")

    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    # Permissions would not stop root.
    for name in ("mkdir", "utime", "replace", "unlink"):
        monkeypatch.setattr(os, name, refuse)
    kernel = pk.from_source("def fill(a):\n    a[pk.global_id(0)] = 7")
    kernel[2](a := np.zeros(2, np.int32), device="cpu")
    assert a.tolist() == [7, 7]
    assert cache.read(cache.key("old")) == b"kept"
    assert len(cache.entries()) == 1


def test_a_cache_folder_that_is_a_file(folder, device):
    folder.write_text("mine")
    kernel = pk.from_source("def fill(a):\n    a[pk.global_id(0)] = 8")
    kernel[2](a := np.zeros(2, np.int32))
    assert (a.tolist(), folder.read_text()) == ([8, 8], "mine")


@pytest.mark.parametrize("fatal", [True, False], ids=["killed", "disk full"])
def test_a_failed_save_keeps_the_old_model(tmp_path, fatal):
    path = tmp_path / "model.pkm"
    script = f"""
        model(2).save({str(path)!r})
        newer = model(3)
        limit_files(10_000, fatal={fatal})
        try:
            newer.save({str(path)!r})
        except pk.Error as error:
            print(error)
        assert newer.run(np.ones((1, 1, 5000), np.float32))[0].min() == 3
    """
    output = python(script, -signal.SIGXFSZ if fatal else 0)
    assert (pk.load(path, "interpret").run(np.ones((1, 1, 5000), np.float32))[0] == 2).all()
    if not fatal:
        assert str(path) in output
        assert {entry.name for entry in tmp_path.iterdir()} <= {"model.pkm", "cache"}


def test_saving_keeps_links_permissions_and_pipes(tmp_path):
    graph = pk.Graph()
    model = graph.compile([pk.ops.relu(graph.input((1, 1, 4)))], "interpret")
    private, link, pipe = (tmp_path / name for name in ("private", "link", "pipe"))
    private.touch(0o600)
    link.symlink_to(private)
    model.save(link)
    assert link.is_symlink() and private.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        model.save(pipe)
        assert reader.read() == private.read_bytes() != b""


def test_device_memory_exhausted(device, monkeypatch):
    if device.description.is_gpu:
        pytest.skip("a limit on the process does not reach a GPU's memory")
    monkeypatch.delenv("PYKERN_CACHE_DIR")
    output = python(f"""
        count({device.name!r})
        kept = pk.tensor(np.ones((2, 2, 4)))
        fill = pk.from_source("def fill(t):\\n    t.Write(1, pk.global_id(0), 0, 0)")
        fill[1](pk.empty((1, 1, 4)))
        kept.numpy()
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (300 << 20), -1))
        hoard = []
        try:
            for _ in range(20):
                hoard.append(pk.empty((2048, 2048, 8)))
                fill[1](hoard[-1])
                hoard[-1].device.synchronize()
        except pk.LaunchError as error:
            print(error)
        hoard.clear()
        fill[1](pk.empty((2048, 2048, 8)))
        assert (kept.numpy() == 1).all()
    """)
    assert re.search(r"134,?217,?728 bytes", output)


def test_an_impossible_allocation_is_refused(device):
    with pytest.raises(pk.LaunchError, match="largest allocation"):
        pk.empty((1 << 20, 1 << 20, 4))
    assert pk.tensor(np.ones((1, 1, 4))).numpy().sum() == 4


@pytest.mark.parametrize("trials_before", [0, 2])
def test_ctrl_c_during_tuning(folder, monkeypatch, trials_before):
    @pk.autotune(group=[1, 2, 4, 8])
    @pk.kernel
    def increment(a):
        a[pk.global_id(0)] += 1

    measure, trials = tuning.measure, []

    def interrupted(*arguments, **keywords):
        trials.append(measure(*arguments, **keywords))
        if len(trials) == trials_before + 1:
            signal.raise_signal(signal.SIGINT)
        return trials[-1]

    monkeypatch.setattr(tuning, "measure", interrupted)
    a = pk.array(np.zeros(8, np.int32), device="interpret")
    with pytest.raises(KeyboardInterrupt):
        increment[8](a)
    assert a.numpy().tolist() == [0] * 8
    assert cache.entries() == []
    increment[8](a)
    assert a.numpy().tolist() == [1] * 8
    assert len(trials) >= trials_before + 1 + 4


def test_ctrl_c_stops_an_endless_loop_on_the_interpreter():
    @pk.kernel
    def wait(a):
        while a[0] == 0:
            a[1] = 1
        a[1] = 2

    a = np.array([1, 0], np.int32)
    wait[1](a, device="interpret")
    a[:] = 0
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        wait[1](a, device="interpret")
    assert a.tolist() == [0, 0]
    a[0] = 1
    wait[1](a, device="interpret")
    assert a.tolist() == [1, 2]
