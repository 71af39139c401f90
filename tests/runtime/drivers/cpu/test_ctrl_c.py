"""A signal's handler runs while a kernel does, and stops it by raising."""

import contextlib
import ctypes
import signal
import struct
import threading

import numpy as np
import pytest

import pykern as pk

ENDLESS = {
    "while": "while a[i] > 0:\n  out[i] += 1.0",
    "only the last item": "while a[i] > 0 and i == len(a) - 1:\n  out[i] += 1.0",
    "nested": "for _ in range(n):\n  for k in range(n // 10000):\n   out[i] = out[i] * 0.5 + k",
    "long trips": "for _ in range(n):\n  for k in range(1000):\n   out[i] = out[i] * 0.5 + k",
    "64 bits": "for k in range(n * pk.int64(n)):\n  out[i] = out[i] * 0.5 + k",
    "nested in 64 bits": "while a[i] > 0:\n  for k in range(pk.int64(len(a))):\n   out[i] += k",
    "barriers": "while a[0] > 0:\n  out[i] += pk.group_sum(out[i])",
}


@contextlib.contextmanager
def pressed_soon(handler=signal.default_int_handler):
    before, timer = (
        signal.signal(signal.SIGINT, handler),
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]),
    )
    timer.start()
    try:
        yield
        assert signal.getsignal(signal.SIGINT) is handler
    finally:
        timer.join()
        signal.signal(signal.SIGINT, before)


def subject(body):
    head = (
        "@pk.kernel(group=8)\n" * ("group_sum" in body) + "def subject(a, out, n):\n i = pk.global_id(0)\n "
    )
    return pk.from_source(head + body)


@pytest.mark.parametrize("count", [8, 4096])
@pytest.mark.parametrize("body", ENDLESS)
def test_an_endless_loop_is_stopped_and_the_device_goes_on(body, count):
    kernel, a, out = subject(ENDLESS[body]), np.zeros(count, np.int32), np.zeros(count, np.float32)
    kernel[count](a, out, 0, device="cpu")
    with pressed_soon(), pytest.raises(KeyboardInterrupt):
        kernel[count](a + 1, out, 10**9, device="cpu")
    subject("for k in range(n):\n  a[i] += k")[count](a, out, 1000, device="cpu")
    assert (a == sum(range(1000))).all()


def test_a_vast_grid_is_stopped():
    kernel = subject("if (i * pk.global_id(1)) % 7 == a[0]:\n  out[0] = 1")
    bound = kernel.bind((10**6, 10**7), np.int32([7]), np.zeros(1), 0, device="cpu")
    with pressed_soon(), pytest.raises(KeyboardInterrupt):
        bound()


def test_a_pass_over_an_axis_has_no_poll():
    kernel = subject("for k in range(len(a)):\n  for j in range(100):\n   out[i] += a[k] * j")
    text = kernel.source("llvm", np.ones(4), np.ones(4), 0)
    assert text.count("call i32 %watch") == 1  # that between runs of work items


def test_nor_has_a_short_chunk_of_such_passes():
    kernel = subject("for y in range(i, min(i + 2, len(out))):\n  for k in range(len(a)):\n   out[y] = a[k]")
    assert kernel.source("llvm", np.ones(4), np.ones(4), 0).count("call i32 %watch") == 1


@pytest.mark.parametrize("length", [3, 1 << 17])
def test_only_long_passes_are_polled_after_each_gang(monkeypatch, length):
    polls, kernel = [], subject("for k in range(len(a)):\n  out[i] = out[i] * 0.5 + a[k]")

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int64))
    def watch(milliseconds):
        polls.append(None)
        milliseconds[0] = len(polls) * (length > 3)
        return 0

    signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64, type(watch))

    def run(job):
        entry, units = struct.unpack_from("=2q", job)
        status = signature(entry)(job, 0, units, watch)
        assert (len(polls) == units - 1) if length > 3 else (len(polls) <= units // 16)
        return status

    monkeypatch.setattr(pk.device("cpu").pool, "run", run)
    kernel[512](np.ones(length, np.float32), out := np.zeros(512, np.float32), 0, device="cpu")
    assert (out == 2 - 2 * 0.5**length).all()


def test_the_users_handler_decides():
    calls = []

    def second_time(*_):
        calls.append(None)
        if len(calls) > 1:
            raise TimeoutError("enough")
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()

    bound = subject(ENDLESS["while"]).bind(1, np.ones(1), np.zeros(1), 0, device="cpu")
    with pressed_soon(second_time), pytest.raises(TimeoutError, match="enough"):
        bound()


def test_a_launch_from_numba_is_stopped():
    numba, kernel = pytest.importorskip("numba"), subject(ENDLESS["while"])

    @numba.njit(nogil=True)
    def caller(a, out):
        kernel[len(a)](a, out, 0)

    caller(np.zeros(64), np.zeros(64))
    with pressed_soon(), pytest.raises(KeyboardInterrupt):
        caller(np.ones(64), np.zeros(64))
