"""The worker pool: several callers, fork, the GIL, and runs of launches."""

import gc
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pykern as pk
from tests.runtime.queuing import queuer


@pk.kernel
def increment(x, amount):
    x[pk.global_id(0), pk.global_id(1)] += amount


@pk.kernel
def wait_for(flags):
    pk.atomic_exchange(flags, 0, 1)
    while pk.atomic_add(flags, 1, 0) == 0:
        pass


def run_script(tmp_path, text, threads):
    script = tmp_path / "script.py"
    prelude = """
        import os, threading, time
        import numpy as np
        import pykern as pk

        @pk.kernel
        def increment(x):
            x[pk.global_id(0)] += 1

        def works(launches=20):
            x = np.zeros(1_000_003, np.int32)
            for _ in range(launches):
                increment[len(x)](x, device="cpu")
            return (x == launches).all()
    """
    script.write_text(textwrap.dedent(prelude) + textwrap.dedent(text))
    settings = os.environ | {"PYKERN_CPU_THREADS": str(threads)}
    return subprocess.run([sys.executable, script], env=settings, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("shape", [(1, 1), (7, 5), (1, 100_003), (100_003, 1), (517, 311)])
def test_every_item_runs_once(shape, cpu):
    x = np.zeros(shape, np.int32)
    increment[shape](x, 1, device=cpu)
    assert (x == 1).all()


def test_threads_share_a_kernel():
    def work(amount):
        x = np.zeros((300, 301), np.int32)
        for _ in range(50):
            increment[x.shape](x, amount, device="cpu")
        return np.unique(x).tolist()

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(8))) == [[50 * amount] for amount in range(8)]


def test_python_runs_while_a_kernel_does():
    flags = np.zeros(2, np.int32)
    launch = threading.Thread(target=lambda: wait_for[1](flags, device="cpu"), daemon=True)
    launch.start()
    while not flags[0] and launch.is_alive():
        launch.join(0.001)
    assert launch.is_alive()
    flags[1] = 1
    launch.join()


def test_sequence_keeps_order_and_its_memory():
    cpu, x, seen = pk.device("cpu"), pk.array(np.zeros((300, 301), np.int32), device="cpu"), []
    launches = [queuer(increment, (300, 301), x, amount) for amount in (1, 10, 100)]
    launches.insert(2, lambda: seen.append(np.unique(x.numpy()).tolist()))
    run = cpu.sequence(launches)
    del launches
    gc.collect()
    run()
    run()
    assert seen == [[11], [122]]
    assert (x.numpy() == 222).all()


def test_more_threads_than_cores_sleep_and_wake(tmp_path):
    text = """
        for pause in (0, 0.0001, 0.0002, 0.01) * 5:
            assert works(5)
            time.sleep(pause)
        before = time.process_time()
        time.sleep(0.3)
        assert time.process_time() - before < 0.1, "idle workers are still spinning"
    """
    result = run_script(tmp_path, text, threads=7)
    assert result.returncode == 0, result.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_while_another_thread_launches(tmp_path):
    text = """
        @pk.kernel
        def fresh(x):
            x[pk.global_id(0)] = 5

        def keep_busy():
            while True:
                works()

        assert works()
        threading.Thread(target=keep_busy, daemon=True).start()
        for _ in range(3):
            if os.fork() == 0:
                x = np.zeros(9, np.int32)
                fresh[9](x, device="cpu")
                os._exit(0 if works() and (x == 5).all() else 1)
            assert os.wait()[1] == 0
        assert works()
    """
    result = run_script(tmp_path, text, threads=3)
    assert result.returncode == 0, result.stderr


def test_bad_thread_count_is_refused(tmp_path):
    result = run_script(tmp_path, "works()", threads="many")
    assert "LaunchError: PYKERN_CPU_THREADS is 'many'" in result.stderr


def test_neither_numba_nor_opencl_is_imported(tmp_path):
    text = (
        "import sys; assert works(); print([name for name in ('numba', 'pyopencl') if name in sys.modules])"
    )
    result = run_script(tmp_path, text, threads=2)
    assert result.stdout == "[]\n", result.stderr
