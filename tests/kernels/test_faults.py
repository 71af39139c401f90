"""A fault in a kernel becomes one `CheckError`, by the host's next look, and leaves the device working."""

import gc
import importlib.util
import pickle
import runpy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pykern as pk
from pykern import tile as tl
from tests.runtime.queuing import queuer


def kernel_of(body, group=None):
    """The body starts at line 4."""
    lines = ["i = pk.global_id(0)", *body.split("\n")]
    text = f"@pk.kernel(group={group})\ndef faulty(o, a):\n" + "".join(f"    {line}\n" for line in lines)
    return pk.from_source(text)


def ones(count, **others):
    values = np.ones(count, np.int32)
    for name, value in others.items():
        values[int(name[2:])] = value
    return values


POSITIVE = kernel_of("assert a[i] > 0, 'a {set} of ones'\no[i] = 2 * a[i]")
SCATTER = {None: kernel_of("o[a[i]] = 1"), 8: kernel_of("o[a[i]] = 1\npk.barrier()", 8)}


def test_the_message_and_the_next_launch(device):
    o = np.zeros(1000, np.int32)
    with pytest.raises(pk.CheckError) as caught:
        POSITIVE[1000](o, ones(1000, at777=-1))
    assert caught.value.message == "work item 777 fails an assertion: a {set} of ones"
    assert caught.value.span.line == 4 and "assert a[i] > 0" in str(caught.value)
    assert o[777] == 0 and (device.name == "cpu" or not o.any())
    POSITIVE[1000](o, ones(1000))
    assert (o == 2).all()


@pytest.mark.parametrize("look", ["numpy", "synchronize", "pickle", "time", "launch", "model"])
def test_each_look_raises_once(device, look):
    o, other, double = pk.array(ones(64)), pk.array(ones(64)), kernel_of("o[i] = 2 * a[i]")
    graph = pk.Graph()
    model = graph.compile([pk.ops.neg(graph.input((1, 1, 4)))]) if look == "model" else None
    looks = {
        "numpy": other.numpy,
        "synchronize": device.synchronize,
        "pickle": lambda: pickle.dumps(o),
        "time": lambda: device.time(lambda: None),
        "launch": lambda: double[64](ones(64), o),
        "model": lambda: model.run(np.ones((1, 1, 4), np.float32)),
    }
    with pytest.raises(pk.CheckError, match="work item 5 "):
        POSITIVE[64](o, pk.array(ones(64, at5=0)))
        POSITIVE[64](other, pk.array(ones(64, at6=0)))
        looks[look]()
    looks[look]()


def test_a_freed_kernel_and_a_sequence_still_report(device):
    o, a = pk.array(ones(64)), pk.array(ones(64, at9=0))
    with pytest.raises(pk.CheckError, match=r"work item 9 fails an assertion: a\[i\] == 1"):
        kernel_of("assert a[i] == 1\no[i] = 1")[64](o, a)
        gc.collect()
        o.numpy()
    run = device.sequence([queuer(POSITIVE, 64, o, pk.array(ones(64))), queuer(POSITIVE, 64, o, a)])
    for _ in range(2):
        with pytest.raises(pk.CheckError, match="work item 9 "):
            run()
            device.synchronize()


@pytest.mark.parametrize("group", [None, (2, 3, 1)])
def test_the_item_is_the_users_own(device, group):
    kernel = pk.from_source(f"""
        @pk.kernel(group={group})
        def copy(src, dst):
            x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
            assert src.Read(x, y, s).x == 0
            assert src.Read(x, y, s).y + pk.float32({"pk.local_id(0)" if group else 0}) * 0 == 0
            dst.Write(src.Read(x, y, s), x, y, s)""")
    data = np.zeros((3, 6, 4, 8), np.float32)
    data[2, 5, 3, 5] = 1
    src = pk.tensor(data)
    with pytest.raises(pk.CheckError, match=r"work item \(3, 5, 1\).* of batch element 2 fails") as caught:
        kernel[src.grid](src, pk.empty_like(src))
        device.synchronize()
    assert caught.value.span.line == 6


@pytest.mark.parametrize("group", [None, 8])
@pytest.mark.parametrize("index", [16, -17, 1 << 40, -(1 << 63)])
def test_an_index_is_reported_whole_and_nothing_else_is_touched(device, index, group):
    block, places = device.allocate(3 * device.description.view_alignment), np.arange(16)
    guarded = pk.Array((block.nbytes // 4,), np.dtype(np.int32), device, block)
    device.upload(block, np.zeros(guarded.shape, np.int32))
    o = pk.Array((16,), guarded.dtype, device, device.view(block, block.nbytes // 3, 64))
    places[11] = index
    with pytest.raises(pk.CheckError, match=f"work item 11 .* {index} on axis 0 of 'o', whose length is 16"):
        SCATTER[group][16](o, places)
        device.synchronize()
    assert not np.delete(guarded.numpy(), range(guarded.size // 3, guarded.size // 3 + 16)).any()


@pytest.mark.parametrize(
    "access",
    [
        "v = a[x + x - x - x + 1]",
        "v = a[x] if 0 <= x and x + x - x - x + x < len(a) else 0",
        "p = pk.private_array(4, int)\np[x + x - x - x + (i & 3)] = 1\nv = p[a[1] & 3]",
    ],
)
def test_an_overflow_leads_no_access_astray(device, access):
    """Each index is in range if the sum fits."""
    kernel = kernel_of(f"x = a[0]\n{access}\nfor _ in range(pk.group_max(v) & 3): pk.barrier()\no[i] = v", 4)
    with pytest.raises(pk.CheckError, match="overflows"):
        kernel[4](np.zeros(4, np.int64), np.array([2**63 - 2**29, 0]))


@pytest.mark.parametrize("index", ["int(pk.float32(o[0]))", "o[0] ^ 1", "1 if o[0] < 0.5 else 4000"])
def test_an_index_that_is_read_anew_is_checked_anew(device, index):
    kernel = kernel_of(
        f"p = pk.private_array(2, int)\nfor k in range(2):\n p[k] = a[{index}]\n o[0] = 4000\no[1] = p[i]"
    )
    with pytest.raises(pk.CheckError, match=r"out of bounds: .*400\d"):
        kernel[1](np.zeros(2, np.int64), np.zeros(4, np.int32))


def test_a_negative_channel_before_a_barrier_reads_nothing(device):
    @pk.kernel(group=4)
    def faulty(src: pk.Tensor, out, channel):
        value = src.ReadPerChannel(0, 0, min(channel[0], 3))
        for _ in range(pk.group_max(value) & 3):
            pk.barrier()
        out[pk.global_id(0)] = value

    with pytest.raises(pk.CheckError, match="on the channels of 'src'"):
        faulty[4](pk.tensor(np.ones((1, 1, 4), np.int32)), np.zeros(4, np.int32), np.int32([-(2**31)]))


def test_an_index_that_was_a_float_is_reported_whole(device):
    with pytest.raises(pk.CheckError, match=f"index {2**40} on axis 0"):
        kernel_of("o[i] = a[int(a[i])]")[1](np.zeros(1, np.float32), np.float32([2**40]))


def test_a_vectorized_function_reports_its_own_line(device):
    @pk.vectorize
    def quotient(x, y):
        return x // y

    with pytest.raises(pk.CheckError, match="return x // y") as caught:
        quotient(np.arange(3), np.arange(3))
    assert caught.value.span.file == __file__


def test_each_of_many_sites_has_its_own_line(device):
    kernel = kernel_of("\n".join(f"o[i, {at}] = a[a[i] + {at}]" for at in range(20)))
    with pytest.raises(pk.CheckError, match=r"work item 3 .* 40 on axis 0 of 'a'") as caught:
        kernel[8](np.zeros((8, 20), np.int32), ones(40, at3=22))
    assert caught.value.span.line == 4 + 18


ENDLESS = {
    "alone": "k = 0\nwhile True:\n    assert k < 3 or a[i] > 0\n    if k == 3 and a[i] > 0:\n        break\n    k += 1",
    "before a barrier": "k = 0\nassert a[i] > 0\nwhile k < 3:\n    k += a[i]\npk.barrier()",
    "with a barrier": "k = 0\nassert a[i] > 0\nwhile k < 3:\n    k += pk.group_min(a[i])",
    "a uniform count": "s = pk.group_min(a[i])\nassert a[i] > 0\nk = 0\nwhile k < 3:\n    k += s\n"
    "for _ in range(k):\n    pk.barrier()",
    "a long range": "k = 3\nassert a[i] > 0\nfor j in range((1 - a[i]) * 2000000000):\n"
    "    for _ in range((1 - a[i]) * 2000000000):\n        k = (k * 5 + j % 3) % 1001\npk.barrier()",
    "a search": "k = 0\nwhile a[32 + k - 5 * (1 - a[i]) * 100] == 0 or k < 3:\n    k += 1\npk.barrier()",
    "nested": "k = 0\nwhile k < 3:\n    assert a[i] > 0\n    j = 0\n    while j < 3:\n"
    "        j += pk.group_min(a[i])\n    k += j",
}


@pytest.mark.parametrize("loop", ENDLESS)
def test_a_loop_that_only_the_fault_would_end(device, loop):
    kernel, o = kernel_of(f"{ENDLESS[loop]}\no[i] = k", 32), np.zeros(64, np.int32)
    with pytest.raises(pk.CheckError, match="work item 37 "):
        kernel[64](o, ones(64, at37=0))
    kernel[64](o, ones(64))
    assert (o == 3).all()


@pk.kernel(group=128)
def block_sparse(a, b, c, starts, blocks):
    rows, columns = pk.group_id(0) * 64 + tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), pk.accum)
    for at in range(starts[pk.group_id(0)], starts[pk.group_id(0) + 1]):
        shared = blocks[at] * 32 + tl.arange(0, 32)
        total += tl.load(a, (rows, shared[None, :])) @ tl.load(b, (shared[:, None], columns))
    tl.store(c, (rows, columns), total)


def test_tile_products_over_a_damaged_range(device):
    random, c = np.random.default_rng(0), np.zeros((128, 64), np.float32)
    a, b = (random.integers(-3, 4, shape).astype(np.float16) for shape in ((128, 128), (128, 64)))
    blocks = np.arange(8, dtype=np.int32) % 4
    with pytest.raises(pk.CheckError, match=r"index (8|2147483646) on axis 0 of 'blocks'"):
        block_sparse[256](a, b, c, np.array([0, 4, (1 << 31) - 1], np.int32), blocks)
    block_sparse[256](a, b, c, np.array([0, 4, 8], np.int32), blocks)
    assert (c == a.astype(np.float64) @ b).all()


def test_no_thread_misses_its_fault(device):
    if "Oclgrind" in repr(device):
        pytest.skip("Oclgrind's runtime is not safe for threads (its issue 28)")

    def launch(number):
        with pytest.raises(pk.CheckError):
            POSITIVE[256](np.zeros(256, np.int32), ones(256, **{f"at{number}": 0}), device=device)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(launch, range(40)))


def test_a_long_loop_without_a_fault_runs_to_its_end(device):
    body = "assert a[i] > 0\nk = 0\nwhile k != 2500:\n    k += pk.group_min(a[i])\no[i] = k"
    o = np.zeros(8, np.int32)
    kernel_of(body, 8)[8](o, ones(8))
    assert (o == 2500).all()


def test_those_that_wait_for_a_faulty_item_give_up(device):
    if device.name in ("interpret", "metal-emu"):
        pytest.skip("it runs one item's loop to the end before another's fault")
    body = "assert a[i] > 0\nif i == 0:\n    pk.atomic_add(o, 0, 1)\nwhile pk.atomic_add(o, 0, 0) == 0:\n    pass"
    with pytest.raises(pk.CheckError, match="work item 0 "):
        kernel_of(body)[4](np.zeros(1, np.int32), ones(4, at0=0))


def test_work_behind_a_fault_does_not_hang(device):
    steps, o = pk.array(np.zeros(8, np.int32)), pk.array(ones(8))
    walk = kernel_of("k = 0\nwhile k < 4:\n    k += a[i]\nassert k == 4\no[i] = k")
    with pytest.raises(pk.CheckError, match=r"work item 3 .*ones"):
        POSITIVE[8](steps, pk.array(ones(8, at3=0)))
        walk[8](o, steps)
        o.numpy()


def test_a_thread_hears_of_its_fault_though_another_looked_first(device):
    if device.name in ("cpu", "interpret"):
        pytest.skip("the launch itself raises")
    o, heard = pk.array(ones(8)), []
    POSITIVE[8](o, pk.array(ones(8, at3=0)))

    def look():
        with pytest.raises(pk.CheckError) as caught:
            o.numpy()
        heard.append(caught.value.message)
        o.numpy()

    thread = threading.Thread(target=look)
    thread.start()
    thread.join()
    look()
    assert len(heard) == 2 and heard[0] == heard[1]


def test_a_model_that_faulted_runs_again(device):
    kernel = pk.from_source("""
        def root(src, dst):
            x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
            assert src.Read(x, y, s).x >= 0
            dst.Write(src.Read(x, y, s) * 2, x, y, s)""")
    graph = pk.Graph()
    source = graph.input((2, 3, 4))
    doubled = pk.empty_like(source)
    kernel[source.grid](source, doubled)
    model, data = graph.compile([pk.ops.neg(doubled), doubled]), np.ones((2, 3, 4), np.float32)
    bad = data.copy()
    bad[1, 2, 0] = -1
    for use in (model.run, model.profile):
        with pytest.raises(pk.CheckError, match=r"work item \(2, 1.* fails"):
            use(bad)
        assert [result.mean() for result in model.run(data)] == [-2, 2]


def test_tuning_raises(device):
    tuned = pk.autotune(group=[8, 16])(POSITIVE)
    with pytest.raises(pk.CheckError, match="work item 3 "):
        tuned[48](pk.array(ones(48)), pk.array(ones(48, at3=0)))
    device.synchronize()


MOVING = """\
import numpy as np
import pykern as pk
{above}
def positive(value):
    assert value > 0
{between}
@pk.kernel
def checked(a):{inside}
    positive(a[pk.global_id(0)])
"""


def test_cached_code_reports_the_present_lines(device, tmp_path, monkeypatch):
    monkeypatch.setenv("PYKERN_CACHE_DIR", str(tmp_path / "cache"))
    layouts = [("", "", ""), ("\n\n", "\n", ""), ("", "", "\n    # a comment"), ("", "", "")]
    for number, (above, between, inside) in enumerate(layouts):
        path = tmp_path / f"moving{number}.py"
        path.write_text(text := MOVING.format(above=above, between=between, inside=inside))
        with pytest.raises(pk.CheckError, match="work item 2 ") as caught:
            runpy.run_path(str(path))["checked"][4](ones(4, at2=0))
            device.synchronize()
        span, lines = caught.value.span, text.split("\n")
        assert (span.file, lines[span.line - 1]) == (str(path), "    assert value > 0")
        assert (span.caller.file, span.caller.line) == (str(path), len(lines) - 1)


WITH_PYTORCH = """\
import sys, torch, numpy as np, pykern as pk

@pk.kernel
def double(o, a):
    i = pk.global_id(0)
    assert a[i] > 0, "only positives"
    o[i] = 2 * a[i]

a, o = torch.ones(2000, device="cuda"), torch.zeros(2000, device="cuda")
ours = pk.array(np.zeros(2000, np.float32), "cuda")
graph = torch.cuda.CUDAGraph()
if sys.argv[1] == "graph":
    with torch.cuda.graph(graph):
        double[2000](o, a)
launch = graph.replay if sys.argv[1] == "graph" else lambda: double[2000](o, a)
launch()
assert (o == 2).all()
a[1234] = -1
for look in (ours.numpy, lambda: torch.from_dlpack(ours), lambda: None):  # lent, by the last
    try:
        double[2000](ours, a)
        look()
    except pk.CheckError as error:
        print(error.message, flush=True)
    if look != ours.numpy:
        torch.from_dlpack(ours)
launch()
print("queued", flush=True)
o.cpu()
"""


@pytest.mark.parametrize("how", ["launch", "graph"])
def test_pytorch_fails_as_for_its_own_index_errors(cuda, tmp_path, how):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    (script := tmp_path / "script.py").write_text(WITH_PYTORCH)
    run = subprocess.run([sys.executable, script, how], capture_output=True, text=True)
    message = "work item 1234 fails an assertion: only positives"
    assert run.stdout.splitlines()[:4] == [message] * 3 + ["queued"], run.stdout + run.stderr
    assert f"{script}:6" in run.stderr and message in run.stderr, run.stderr
    assert run.returncode and "device-side assert triggered" in run.stderr
