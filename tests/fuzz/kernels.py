"""Differential fuzzing: random kernels on each device, against CPython.

python -m tests.fuzz.kernels FIRST_SEED COUNT [--devices interpret,cpu] [--reduce] [--jobs N] [--log FILE]
"""

import argparse
import collections
import concurrent.futures
import contextlib
import dataclasses
import functools
import gc
import json
import math
import multiprocessing
import os
import signal
import threading
import time
import traceback
from pathlib import Path

import pykern as pk
from tests.fuzz import building, seeds
from tests.fuzz.checking import Problem, Refused, check_launch, kernel_of
from tests.fuzz.reducing import reduce

DEVICES = ("interpret", "cpu", "opencl", "metal-emu")
# Seeds that share a build, and a line of the log.
BATCH = 20
# A process is replaced after this many, as drivers keep what they have built.
_BATCHES_OF_A_PROCESS = 25
# With --cheap, LLVM optimises one batch in this many.
_OPTIMISED = 16
# A batch that takes longer has hung: in CPU seconds, and by the clock, for a GPU.
_CPU_SECONDS, _SECONDS = 150, 1500


def check_cases(cases, device):
    """The problems and the counts."""
    problems, counts, builds = {}, collections.Counter(), building.together(device)
    waiting = [
        (case, kernel, launch) for case in cases for kernel in [kernel_of(case)] for launch in case.launches
    ]
    refused = set()
    with builds.patch if builds else contextlib.nullcontext(), building.compiling_once():
        while waiting:
            ready, waiting = waiting, []
            for case, kernel, launch in ready:
                if case.seed in problems or case.seed in refused:
                    continue
                try:
                    message = check_launch(kernel, case.options, launch, device)
                except building.Postponed:
                    waiting.append((case, kernel, launch))
                except Refused:
                    refused.add(case.seed)
                else:
                    counts.update({"launches": 1, "faulty": int(bool(launch.faults))})
                    if message:
                        problems[case.seed] = Problem(case._replace(launches=[launch]), device.name, message)
            if waiting:
                builds.finish()
    counts.update({"kernels": len(cases) - len(refused), "refused": len(refused), "failed": len(problems)})
    return list(problems.values()), counts


def share_of(case, device):
    """The first launch, and one of three parts of the rest.

    Most of a launch's cost is in proving and narrowing, which those three devices would only repeat.
    """
    if device not in DEVICES[1:]:
        return case
    first, *rest = case.launches
    part = (case.seed + DEVICES.index(device)) % 3
    return case._replace(launches=[first, *rest[part * len(rest) // 3 : (part + 1) * len(rest) // 3]])


@functools.cache
def _device(name, is_gpu):
    """The emulator can run the code that only a GPU is given."""
    device = pk.device(name)
    if name == "metal-emu" and is_gpu:
        device = type(device)()
        device.description = dataclasses.replace(device.description, is_gpu=True)
    return device


def run_batch(first, count, devices, is_cheap=False, reduces=False):
    """The counts for each device, and a report of each problem."""
    generate, counts, reports = functools.cache(seeds.generate), {}, []
    for name in devices:
        device, start = _device(name, is_gpu=first // BATCH % 4 > 0), sum(os.times()[:4])
        cases = [
            generate(seed, device.description.float64 or not seeds.uses_float64(seed))
            for seed in range(first, first + count)
        ]
        is_optimised = not is_cheap or first // BATCH % _OPTIMISED == 0
        with contextlib.nullcontext() if is_optimised else building.unoptimised(device):
            problems, counts[name] = check_cases(
                [share_of(case, name) for case in cases] if is_cheap else cases, device
            )
            counts[name]["CPU ms"] = round(1000 * (sum(os.times()[:4]) - start))
            reports += [str(reduce(problem, device) if reduces else problem) for problem in problems]
    return counts, reports


def _run_or_die(*arguments):
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
    signal.alarm(_SECONDS)
    # Once a batch is often enough.
    gc.collect()
    gc.disable()
    return run_batch(*arguments)


class Worker:
    """A process that runs batches, so that a crash or a hang is one more problem to report."""

    def __init__(self, options):
        self._options, self._pool, self._uses = options, None, 0

    def run(self, first, count, devices):
        if self._uses % _BATCHES_OF_A_PROCESS == 0:
            self.close()
            self._pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._uses += 1
        options = self._options
        try:
            return self._pool.submit(
                _run_or_die, first, count, devices, options.cheap, options.reduce
            ).result()
        except concurrent.futures.BrokenExecutor:
            self._uses = 0
        except Exception:
            failure = f"seeds {first}+{count}: the fuzzer itself failed\n{traceback.format_exc()}"
            return {device: collections.Counter(failed=1) for device in devices}, [failure]
        if devices[1:]:
            parts = [self.run(first, count, [device]) for device in devices]
        elif count > 1:
            parts = [self.run(seed, 1, devices) for seed in range(first, first + count)]
        else:
            counts = {devices[0]: collections.Counter(kernels=1, failed=1)}
            return counts, [f"seed {first} on {devices[0]}: the process crashed or hung\n"]
        counts, reports = added(counts for counts, _ in parts), [text for _, texts in parts for text in texts]
        if not reports:
            counts[devices[0]]["failed"] += 1
            reports = [
                f"seeds {first}+{count} on {','.join(devices)}: the process crashed or hung, but not on each alone\n"
            ]
        return counts, reports

    def close(self):
        if self._pool:
            self._pool.shutdown()


def added(parts):
    totals = collections.defaultdict(collections.Counter)
    for counts in parts:
        for device, own in counts.items():
            totals[device].update(own)
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--devices", default=",".join(DEVICES), type=lambda text: text.split(","))
    parser.add_argument("--reduce", action="store_true", help="shorten each failing kernel")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument(
        "--log", type=Path, help="a line of JSON for each batch; those in it count, and are not run again"
    )
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no batch after this long")
    parser.add_argument(
        "--cheap",
        action="store_true",
        help="share each kernel's launches among the devices, and seldom let LLVM optimise",
    )
    options = parser.parse_args()
    # No kernel comes twice, and a process shares the cores with the others.
    os.environ |= {"PYKERN_CACHE_MB": "0", "CUDA_CACHE_DISABLE": "1", "OPENBLAS_NUM_THREADS": "1"}
    log, stop, deadline = options.log, options.first + options.count, time.monotonic() + options.seconds
    records = list(map(json.loads, log.read_text().splitlines())) if log and log.exists() else []
    done = {(record["first"], device) for record in records for device in record["counts"]}
    starts, lock = iter(range(options.first, stop, BATCH)), threading.Lock()

    def work():
        with contextlib.closing(Worker(options)) as worker:
            for first in starts:
                devices = [device for device in options.devices if (first, device) not in done]
                if devices and time.monotonic() < deadline:
                    counts, reports = worker.run(first, min(BATCH, stop - first), devices)
                    with lock:
                        records.append({"first": first, "counts": counts, "reports": reports})
                        print(*reports, sep="\n", end="\n" * bool(reports), flush=True)
                        if log:
                            with log.open("a") as file:
                                print(json.dumps(records[-1]), file=file)

    with concurrent.futures.ThreadPoolExecutor(options.jobs) as threads:
        try:
            for job in [threads.submit(work) for _ in range(options.jobs)]:
                job.result()
        finally:
            deadline = 0
    for device, counts in added(record["counts"] for record in records).items():
        print(f"{device}: {', '.join(f'{count:,} {name}' for name, count in counts.items())}")
    return any(record["reports"] for record in records)


if __name__ == "__main__":
    raise SystemExit(main())
