"""A planted bug of each kind, and its correct twin."""

import inspect
import warnings

import numpy as np
import pytest

import pykern as pk

STORAGES = ("buffer", "dense", "image_buffer", "texture_2d", "texture_array", "texture_3d")


def fault(kernel, grid, *arguments, **options):
    with pytest.raises(pk.CheckError) as caught:
        kernel[grid](*arguments, device="interpret", **options)
    return caught.value


def marked(mark="here"):
    """The number of the line in the calling test that ends with the comment `mark`."""
    lines, start = inspect.getsourcelines(inspect.currentframe().f_back)
    return start + next(number for number, line in enumerate(lines) if line.endswith(f"# {mark}\n"))


def zeros(*shape, dtype=np.int32):
    return np.zeros(shape, dtype)


def test_out_of_bounds_names_the_line_the_item_and_the_index():
    @pk.kernel
    def shifted(a, b):
        i = pk.global_id(0)
        a[i] = b[i + 2]  # here

    a = np.full(4, 7)
    error = fault(shifted, 4, a, zeros(4))
    assert (error.span.file, error.span.line) == (__file__, marked())
    assert error.message == "work item 2 is out of bounds: index 4 on axis 0 of 'b', whose length is 4"
    assert str(error).endswith("    a[i] = b[i + 2]  # here\n           ^^^^^^^^")
    assert (a == 7).all()


@pytest.mark.parametrize(("shift", "item", "index"), [(1, (2, 0), 3), (-4, (0, 0), -4)])
def test_each_axis_is_checked_though_the_address_is_inside(shift, item, index):
    @pk.kernel
    def write(a, shift):
        a[pk.global_id(1) + 2, pk.global_id(0) + shift] = 1

    message = fault(write, (3, 2), zeros(8, 3), shift).message
    assert message.startswith(f"work item {item} is out of bounds: index {index} on axis 1")


def test_a_fault_in_a_helper_names_its_caller():
    def fetch(a, i):
        return a[i + 1]  # here

    @pk.kernel
    def copy(a, b):
        b[pk.global_id(0)] = fetch(a, pk.global_id(0))  # caller

    error = fault(copy, 4, zeros(4), zeros(4))
    assert (error.span.line, error.span.caller.line) == (marked(), marked("caller"))


@pytest.mark.parametrize("storage", STORAGES)
def test_tensor_coordinates_never_wrap(storage):
    @pk.kernel
    def left(src, dst):
        x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
        dst.Write(src.Read(x - y, y, s), x, y, s)  # here

    src = pk.tensor(np.ones((2, 3, 4, 8)), storage=storage, device="interpret")
    error = fault(left, src.grid, src, pk.empty_like(src))
    assert error.span.line == marked()
    assert error.message.startswith("work item (0, 1, 0) of batch element 0 is out of bounds: index -1")
    assert "'src'" in error.message


def test_local_and_private_arrays_have_bounds():
    @pk.kernel(group=4)
    def scratch(out, local_index, private_index):
        shared, own = pk.local_array(4, pk.int32), pk.private_array(2, pk.int32)
        shared[pk.local_id(0) + local_index] = 1
        own[private_index] = 1
        out[pk.global_id(0)] = 1

    assert "index 4 on axis 0 of 'shared'" in fault(scratch, 4, zeros(4), 1, 0).message
    assert "index 2 on axis 0 of 'own'" in fault(scratch, 4, zeros(4), 0, 2).message


@pytest.mark.parametrize("dtype", [pk.float4, pk.half4])
def test_a_private_vector_may_be_filled_lane_by_lane(dtype):
    @pk.kernel
    def fill(out, filled, dtype: pk.Const):
        i = pk.global_id(0)
        own = pk.private_array(2, dtype)
        own[i].x = out[i, 0]
        own[i].wy = pk.float2(4, own[i].x + 1)
        if filled > 2:
            own[i][filled - 1] = 3
        out[i, 0:4] = own[i]

    fill[2](out := np.ones((2, 4), np.float32), 2, dtype, device="interpret")
    assert out.tolist() == [[1, 2, 0, 4]] * 2
    fill[2](out := np.ones((2, 4), np.float32), 3, dtype, device="interpret")
    assert out.tolist() == [[1, 2, 3, 4]] * 2


def test_a_statement_of_several_lines_gives_the_line_of_the_read():
    @pk.kernel
    def blur(src, a, shift, offset):
        a[0] = (
            src.Read(0, 0, 0).x
            + src.Read(shift, 0, 0).x  # tensor
            + a[offset]  # array
        )

    src = pk.empty((1, 1, 4), device="interpret")
    assert fault(blur, 1, src, zeros(1), 1, 0).span.line == marked("tensor")
    assert fault(blur, 1, src, zeros(1), 0, 1).span.line == marked("array")


def test_missing_barriers_name_both_accesses():
    @pk.kernel(group=8)
    def reverse_twice(out, first: pk.Const, second: pk.Const):
        tile = pk.local_array(8, pk.int32)
        i = pk.local_id(0)
        value = i
        for _ in range(2):
            tile[i] = value + 1  # write
            if first:
                pk.barrier()
            value = tile[7 - i]  # read
            if second:
                pk.barrier()
        out[pk.global_id(0)] = value

    error = fault(reverse_twice, 8, zeros(8), False, True)
    assert (error.span.line, error.message) == (marked("read"), "work item 0 reads tile[7] in a race")
    assert f"work item 7 writes it at {__file__}:{marked('write')}" in str(error)

    error = fault(reverse_twice, 8, zeros(8), True, False)
    assert (error.span.line, error.message) == (marked("write"), "work item 0 writes tile[0] in a race")
    assert f"work item 7 reads it at {__file__}:{marked('read')}" in str(error)

    reverse_twice[8](out := zeros(8), True, True, device="interpret")
    assert out.tolist() == list(range(2, 10))


@pytest.mark.parametrize("writer", range(4))
def test_a_write_races_with_any_of_many_readers(writer):
    @pk.kernel(group=4)
    def overwrite(a, out, writer):
        out[pk.global_id(0)] = a[0]
        if pk.global_id(0) == writer:
            a[0] = 1

    assert (
        f"work item {writer} writes a[0] in a race" in fault(overwrite, 4, zeros(1), zeros(4), writer).message
    )


def test_a_sum_without_atomics_races():
    @pk.kernel
    def total(x, out):
        out[0] = out[0] + x[pk.global_id(0)]

    assert "out[0] in a race" in fault(total, 8, np.ones(8, np.int32), zeros(1)).message


def test_colliding_stores_race_unless_they_agree():
    @pk.kernel
    def scatter(out, spread):
        out[1, pk.global_id(0) // 2] = 5 + spread * pk.global_id(0)

    error = fault(scatter, 4, zeros(2, 3), 1)
    assert error.message == "work item 1 writes out[1, 0] in a race"
    assert "work item 0 writes it" in str(error)
    scatter[4](out := zeros(2, 3), 0, device="interpret")
    assert out[1].tolist() == [5, 5, 0]


@pytest.mark.parametrize("items", [16, 1 << 16])
def test_a_barrier_does_not_order_groups(items):
    @pk.kernel(group=8)
    def peek(a, out, distance):
        i = pk.global_id(0)
        a[i] = i + 1
        pk.barrier()
        out[i] = a[i ^ distance]

    error = fault(peek, items, zeros(items), zeros(items), items // 2)
    assert "in a race" in error.message
    assert "different groups" in error.remedy
    peek[items](zeros(items), out := zeros(items), 7, device="interpret")
    assert (out == (np.arange(items) ^ 7) + 1).all()


def test_races_are_found_in_a_large_array():
    @pk.kernel
    def far_apart(a, period):
        a[pk.global_id(0) % period * 150] = pk.global_id(0) // period + 1

    a = zeros(6_000_000, dtype=np.uint8)
    assert fault(far_apart, 40_000, a, 39_999).message == "work item 39999 writes a[0] in a race"
    far_apart[40_000](a, 40_000, device="interpret")
    assert a.sum() == 40_000


def test_atomics_race_only_with_plain_accesses():
    @pk.kernel
    def count(counter, out, peeks: pk.Const):
        out[pk.global_id(0)] = pk.atomic_add(counter, 0, 1)  # atomic
        if peeks:
            out[pk.global_id(0)] = counter[0]

    error = fault(count, 8, zeros(1), zeros(8), True)
    assert f"atomically updates it at {__file__}:{marked('atomic')}" in str(error)
    count[8](zeros(1), tickets := zeros(8), False, device="interpret")
    assert sorted(tickets) == list(range(8))


@pytest.mark.parametrize("storage", STORAGES)
def test_a_race_on_a_tensor_gives_its_coordinates(storage):
    @pk.kernel
    def collide(dst):
        x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
        wrong = x == 3 and y == 2 and s == 1 and pk.batch_id() == 1
        dst.Write(pk.flt4(x), x - 1 if wrong else x, y, s)

    dst = pk.empty((2, 3, 4, 7), storage=storage, device="interpret")
    error = fault(collide, dst.grid, dst)
    assert "writes 'dst' at (x=2, y=2, s=1, b=1) in a race" in error.message
    for x in (2, 3):
        assert f"work item ({x}, 2, 1) of batch element 1" in str(error)


def test_signed_overflow_and_zero_divisors():
    @pk.kernel
    def arithmetic(a, scale, divisor):
        i = pk.global_id(0)
        a[i] = i * scale // (divisor - i)

    assert fault(arithmetic, 4, zeros(4), 2**62, 9).message == f"work item 2 overflows int64: 2 * {2**62}"
    assert fault(arithmetic, 4, zeros(4), 5, 2).message == "work item 2 divides by zero: 10 // 0"


def test_a_zero_step():
    @pk.kernel
    def stuck(a, step):
        for i in range(0, 4, step):
            a[i] = 1

    assert "step is zero" in fault(stuck, 1, zeros(4), 0).message


def test_what_is_skipped_is_not_checked():
    @pk.kernel
    def guarded(a, out):
        i = pk.global_id(0)
        out[i] = 12 // a[i] if i < len(a) and a[i] != 0 else -1

    guarded[5](np.array([3, 0, 4], np.int32), out := zeros(5), device="interpret")
    assert out.tolist() == [4, -1, 3, -1, -1]


def test_assert():
    @pk.kernel
    def positive(a):
        assert a[pk.global_id(0)] > 0, "weights are positive"  # here

    error = fault(positive, 3, np.array([1, 2, -1]))
    assert (error.span.line, error.message) == (
        marked(),
        "work item 2 fails an assertion: weights are positive",
    )


def test_print(capsys):
    @pk.kernel
    def chatty(a):
        i = pk.global_id(0)
        if i != 1:
            print("item", i, a[i], pk.int2(i, -i), i > 0)

    chatty[3](np.array([0.1, 1, 2.5], np.float32), device="interpret")
    assert capsys.readouterr().out == "item 0 0.1 (0, 0) False\nitem 2 2.5 (2, -2) True\n"


def test_output_that_was_never_written_is_nan():
    assert np.isnan(pk.empty((2, 2, 3), device="interpret").numpy()).all()


def test_a_half_that_overflows_warns_at_its_line_and_f32_f16_cures_it():
    @pk.kernel
    def mean(src, dst):
        total = pk.accum4(0)
        for x in range(src.Width()):
            total += src.Read(x, 0, 0)  # here
        dst.Write(total / src.Width(), 0, 0, 0)

    def run(precision):
        src = pk.tensor(np.full((1, 100, 4), 1000), precision=precision, device="interpret")
        mean[1](src, dst := pk.empty((1, 1, 4), precision=precision, device="interpret"))
        return dst.numpy()

    with pytest.warns(RuntimeWarning, match="work item 0 overflows a half.*'f32_f16'") as caught:
        assert np.isinf(run("f16")).all()
    assert [(warning.filename, warning.lineno) for warning in caught] == [(__file__, marked())]
    with warnings.catch_warnings(action="error"):
        assert (run("f32_f16") == 1000).all()


def test_infinities_that_are_not_overflow_do_not_warn():
    @pk.kernel
    def reciprocal(a):
        a[pk.global_id(0)] = 1 / a[pk.global_id(0)] + a[pk.global_id(0)]

    a = np.array([0, np.inf, 2], np.float16)
    with warnings.catch_warnings(action="error"):
        reciprocal[3](a, device="interpret")
    assert a.tolist() == [np.inf, np.inf, 2.5]


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_print_in_compiled_code(device, capfd):
    @pk.kernel(group=8)
    def chatty(counter, small, halves):
        i = pk.global_id(0)
        total = pk.group_sum(i)
        for trip in range(i % 3):
            if pk.atomic_add(counter, 0, 1) >= 0 and i < 12:
                print(i, trip, f"of {total}", small[i], -(2**40) * i, halves[0:2], i / 4, ("s",), flush=True)

    chatty[16](
        np.zeros(1, np.int32), np.arange(240, 256).astype(np.uint8), np.float16([0.5, -2]), device=device
    )
    pk.device(device).synchronize()
    expected = [
        f"{i} {trip} of {28 if i < 8 else 92} {240 + i} {-(2**40) * i} (0.5, -2.0) {i / 4} ('s',)"
        for i in range(12)
        for trip in range(i % 3)
    ]
    assert sorted(capfd.readouterr().out.splitlines()) == sorted(expected)
