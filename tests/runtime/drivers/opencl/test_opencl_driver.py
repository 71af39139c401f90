"""What the OpenCL driver does for GPUs, on whichever OpenCL device is here."""

import dataclasses
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import pykern as pk
from pykern.codegen import Emitted
from pykern.codegen.joining import can_join
from pykern.compiler import cache
from pykern.runtime.drivers.opencl import building
from tests.runtime.queuing import queuer


class Gate:
    """Takes every turn of a builder until `count` kernels wait for one."""

    def __init__(self, builder, count):
        builder._running = building._AT_ONCE
        threading.Thread(target=self._open, args=(builder, count), daemon=True).start()

    def _open(self, builder, count):
        deadline = time.monotonic() + 60
        while len(builder._waiting) < count and time.monotonic() < deadline:
            time.sleep(0.01)
        with builder._changed:
            builder._running = 0
            builder._changed.notify_all()


def share_builder(device, monkeypatch, count=0):
    """A new builder that keeps binaries, as a new process would have. Gives the texts that it compiles."""
    made, texts = device._builder(("-w",)), []
    builder = building.Builder(lambda text: texts.append(text) or made._compile(text), made._load, "test")
    monkeypatch.setattr(device, "builds_in_batches", True)
    monkeypatch.setattr(device, "_builders", {})
    monkeypatch.setattr(device, "_builder", lambda options: builder)
    if count:
        Gate(builder, count)
    return texts


def wrap(out, divisor: pk.Const):
    pk_name = pk.global_id(0) - 3
    out[pk_name + 3] = pk_name // divisor


def check_wrapped(device, divisors):
    kernel = pk.kernel(wrap)

    def result(divisor):
        out = np.zeros(8, np.int32)
        kernel[8](out, divisor, device=device)
        return out.tolist()

    with ThreadPoolExecutor(len(divisors)) as pool:
        assert list(pool.map(result, divisors)) == [[n // d for n in range(-3, 5)] for d in divisors]


def test_kernels_of_one_name_share_a_program_and_its_binary(opencl, monkeypatch):
    texts = share_builder(opencl, monkeypatch, count=3)
    check_wrapped(opencl, [3, 5, -7])
    assert len(texts) == 1

    texts = share_builder(opencl, monkeypatch)
    check_wrapped(opencl, [-7, 5])
    assert not texts

    max(cache.entries(), key=lambda entry: entry.nbytes).path.unlink()
    texts = share_builder(opencl, monkeypatch)
    check_wrapped(opencl, [5])
    assert len(texts) == 1


def test_a_rejected_kernel_does_not_take_its_batch_with_it(opencl):
    builder = opencl._builder(("-w",))
    Gate(builder, 2)
    with ThreadPoolExecutor(2) as pool:
        good, bad = (
            pool.submit(builder.build, Emitted("empty", f"__kernel void empty() {{{body}}}"), True)
            for body in ("", "?")
        )
    assert good.result().entry_point == "empty"
    assert "BUILD_PROGRAM_FAILURE" in str(bad.exception())


def test_a_kernel_with_a_table_is_built_alone():
    @pk.kernel
    def look_up(out):
        out[0] = (2, 3, 5)[out[1]]

    out = np.zeros(2, np.int32)
    assert not can_join(Emitted("look_up_kernel", look_up.source("opencl", out)))
    assert can_join(Emitted("wrap_kernel", pk.kernel(wrap).source("opencl", out, 3)))


def test_a_round_trip_through_a_sequence(opencl, monkeypatch):
    @pk.kernel(checked=False)
    def grow(out, step, factor: int):
        out[pk.global_id(0)] = out[pk.global_id(0)] * factor + step[pk.global_id(0)]

    monkeypatch.setattr(opencl, "description", dataclasses.replace(opencl.description, is_gpu=True))
    out, step = (pk.array(np.zeros(64, np.int32), device=opencl) for _ in range(2))
    work = opencl.sequence([queuer(grow, 64, out, step, factor) for factor in (2, 3)])
    assert work.__module__ == "pykern.runtime.drivers.opencl.program"
    run, result = opencl.round_trip([out.memory, step.memory], work, out.memory), np.empty(64, np.int32)
    for start in range(3):
        first, added = np.arange(start, start + 64, dtype=np.int32), np.full(64, start, np.int32)
        run([first, added], result)
        assert (result == (first * 2 + added) * 3 + added).all()
