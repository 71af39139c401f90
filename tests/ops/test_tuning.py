import pickle
import runpy

import numpy as np
import pytest

import pykern as pk
from pykern.ops.plan import Value
from pykern.runtime import tuning


@pytest.fixture
def trials(monkeypatch, tmp_path):
    """Empties the disk cache, and gains an entry for each candidate that is timed."""
    monkeypatch.setenv("PYKERN_CACHE_DIR", str(tmp_path))
    timed, measure = [], tuning.measure

    def spy(device, trial, *give_up):
        timed.extend(give_up)  # a finalist has no limit, and is not counted again
        return measure(device, trial, *give_up)

    monkeypatch.setattr(tuning, "measure", spy)
    return timed


@pk.kernel
def increment(x, STEP: pk.Const = 1):
    for i in pk.unroll(range(STEP)):
        x[pk.global_id(0) * STEP + i] += 1


def test_tuning_leaves_the_answer_alone(device, trials):
    x = np.zeros(64, np.float32)
    tuned = pk.autotune(group=[4, 8], STEP=[1, 2])(increment)
    tuned[lambda choice: 64 // choice["STEP"]](x)
    assert (x == 1).all()
    assert len(trials) == 4


def test_tensors_and_device_arrays_are_left_alone(trials):
    @pk.autotune(group=[1, 2])
    @pk.kernel
    def double(src, dst, count):
        dst.Write(src.Read(pk.global_id(0), 0, 0) * 2, pk.global_id(0), 0, 0)
        pk.atomic_add(count, 0, 1)

    x, count = pk.tensor(np.ones((1, 2, 3)), device="interpret"), pk.array(np.int32([0]), device="interpret")
    double[2](x, x, count)
    assert (x.numpy() == 2).all()
    assert count.numpy().tolist() == [2]


def test_each_run_starts_from_the_users_data(trials):
    @pk.autotune(group=[1, 2])
    @pk.kernel
    def append(items, count):
        items[pk.atomic_add(count, 0, 1)] = 1 + pk.global_id(0)

    items = np.zeros(4, np.int32)
    append[4](items, np.int32([0]), device="interpret")  # which raises at an index past the end
    assert sorted(items) == [1, 2, 3, 4]


def test_the_quickest_wins():
    class Clock:
        description, now = pk.device("interpret").description, 0.0

        def sequence(self, launches):
            return lambda: [launch() for launch in launches]

        def time(self, work):
            self.now = 0.0
            work()
            return self.now

    clock = Clock()

    def prepare(cost):
        return tuning.Trial(lambda: setattr(clock, "now", clock.now + cost))

    costs = [3e-4, 9e-3, 1e-4, 2e-4]
    assert tuning.fastest(clock, "costs", costs, costs, prepare) == 1e-4


def test_a_choice_is_remembered_for_its_shapes(trials):
    x = np.zeros(8, np.float32)
    first = pk.autotune(group=[2, 4])(increment).choice(8, x, device="interpret")
    assert pk.autotune(group=[2, 4])(increment).choice(8, x, device="interpret") == first
    assert len(trials) == 2
    assert not x.any()
    pk.autotune(group=[2, 4])(increment).choice(4, x[:4], device="interpret")
    assert len(trials) == 4


def test_nearby_sizes_share_a_search(trials):
    for length in (40, 41, 42):
        x = np.zeros(length, np.float32)
        pk.autotune(group=[2, 8])(increment)[length](x, device="interpret")
        assert (x == 1).all()
    assert len(trials) == 2


def test_a_shared_choice_must_fit_and_have_met_every_rival_that_does(trials):
    @pk.autotune(group=[8, 7, 2])
    @pk.kernel
    def sizes(x):
        x[pk.global_id(0)] = pk.group_size(0)

    for length, fitting, timed in ((34, {2}, 1), (38, {2}, 0), (49, {7}, 1), (40, {8, 2}, 2), (35, {7}, 0)):
        x, before = np.zeros(length, np.int32), len(trials)
        sizes[length](x, device="interpret")
        assert set(x) <= fitting
        assert len(trials) - before == timed


@pk.kernel
def shift(x, amount, STEP: pk.Const):
    for i in pk.unroll(range(STEP)):
        x[pk.global_id(0) * STEP + i] += amount


CONFIGS = [{"STEP": 1, "group": 4}, {"STEP": 2, "group": 2}]


def test_configs_with_a_grid_of_groups_from_the_arguments(device, trials):
    tuned, x = pk.autotune(configs=CONFIGS)(shift), np.zeros(16, np.float32)

    def grid(meta):
        return len(meta["x"]) // (meta["STEP"] * meta["group"])

    tuned.blocks[grid](x, amount=2.0)
    assert (x == 2).all()
    assert tuned.blocks.choice(grid, x, 2.0) in CONFIGS
    assert len(trials) == 2


@pytest.mark.parametrize(
    ("key", "searches"),
    [([], 1), ("amount", 2), (["x"], 3), (["x", "amount"], 4), (lambda meta: len(meta["x"]) > 50, 2)],
)
def test_a_key_says_which_launches_share_a_search(trials, key, searches):
    tuned = pk.autotune(configs=CONFIGS, key=key)(shift)
    for length, amount in ((40, 1), (40, 2), (44, 1), (400, 1)):
        x = np.zeros(length, np.int32)
        tuned[lambda meta: len(meta["x"]) // meta["STEP"]](x, amount, device="interpret")
        assert (x == amount).all()
    assert len(trials) == 2 * searches


def test_configs_combine_with_lists_and_survive_a_pickle(trials):
    tuned = pk.autotune(configs=[{"STEP": 1}, {"STEP": 2}], group=[1, 2], key=[])(shift)
    for length in (4, 64):
        pickle.loads(pickle.dumps(tuned)).choice(2, np.zeros(length), 1, device="interpret")
    assert len(trials) == 4


def test_what_the_launch_states_is_not_tuned(trials):
    tuned = pk.autotune(group=[1, 2], STEP=[1, 2])(increment)
    assert list(tuned.choice(2, np.zeros(4), STEP=2, device="interpret")) == ["group"]
    assert list(tuned.choice(2, np.zeros(4), group=2, device="interpret")) == ["STEP"]


def test_the_grids_function_sees_what_the_launch_states(trials):
    tuned, x = pk.autotune(group=[1, 2], STEP=[1, 2])(increment), np.zeros(8, np.float32)
    tuned[lambda choice: 8 // choice["STEP"]](x, STEP=4, device="interpret")
    tuned[lambda choice: 8 // choice["STEP"]](x, 4, device="interpret")
    tuned[lambda choice: choice["group"] * 4](x, 1, group=2, device="interpret")
    assert (x == 3).all()


def test_a_new_grid_from_a_function_starts_a_new_search(trials):
    @pk.autotune(group=[4, 3])
    @pk.kernel
    def sizes(x):
        x[pk.global_id(0)] = pk.group_size(0)

    x = np.zeros(12, np.int32)
    for count in (8, 9):
        sizes[lambda choice, count=count: count](x, device="interpret")
    assert x.tolist() == [3] * 9 + [0] * 3


def test_candidates_that_do_not_fit_are_skipped(trials):
    @pk.autotune(group=[1 << 20, 3, 4], SIZE=[1 << 24, 4])
    @pk.kernel
    def reverse(x, SIZE: pk.Const):
        shared = pk.local_array(SIZE, pk.float32)
        shared[pk.local_id(0)] = x[pk.global_id(0)]
        pk.barrier()
        x[pk.global_id(0)] = shared[3 - pk.local_id(0)]

    assert reverse.choice(4, np.zeros(4, np.float32), device="interpret") == {"group": 4, "SIZE": 4}
    with pytest.raises(pk.LaunchError, match="too large"):
        reverse[5](np.zeros(5, np.float32), device="interpret")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"group": []}, "list of values"),
        ({"group": 32}, "list of values"),
        ({"configs": []}, "list of values"),
        ({"configs": {"group": 1}}, "list of values"),
        ({"configs": [32]}, "is a dict"),
        ({"configs": [{"group": 1}, {"group": 1, "STEP": 2}]}, "only some of the configs give 'STEP'"),
        ({"configs": [{"group": 1}], "group": [2]}, "has a list too"),
        ({"configs": [{"num_warps": 4}]}, "no pk.Const parameter 'num_warps'"),
        ({"group": [1], "key": ["n"]}, "no argument 'n'"),
        ({"group": [1], "key": 3}, "not a key"),
        ({"x": [1]}, "no pk.Const parameter 'x'"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(pk.CompileError, match=words):
        pk.autotune(**options)(increment)


def test_autotune_goes_above_kernel():
    with pytest.raises(pk.CompileError, match=r"above @pk\.kernel"):
        pk.autotune(group=[1])(lambda x: None)


def test_an_ops_search_is_remembered_whatever_the_weights(trials):
    x = pk.tensor(np.ones((1, 2, 2, 4)), device="interpret")
    assert (pk.ops.transposed_conv2d(x, np.ones((4, 1, 1, 4)), tune=True).numpy() == 4).all()
    searched = len(trials)
    assert (pk.ops.transposed_conv2d(x, np.full((4, 1, 1, 4), 2.0), tune=True).numpy() == 8).all()
    assert len(trials) == searched > 1
    assert (x.numpy() == 1).all()


def test_an_op_with_nothing_to_choose(trials):
    x = pk.tensor(np.full((1, 1, 4), -1.0), device="interpret")
    assert pk.ops.abs.tune(x.device, Value(x.descriptor)) is None
    assert (pk.ops.abs(x, tune=True).numpy() == 1).all()


def test_a_method_is_tuned(trials):
    class Filler:
        value = 3

        @pk.autotune(group=[1, 2])
        @pk.kernel
        def fill(self, out):
            out[pk.global_id(0)] += self.value

    filler, out = Filler(), np.zeros(4)
    filler.fill[4](out, device="cpu")
    filler.fill[4](filler, out, device="cpu")
    filler.fill.kernel[4](filler, out, device="cpu")
    assert (out == 9).all()
    assert filler.fill.choice(4, out, device="cpu") == filler.fill.choice(4, filler, out, device="cpu")
    assert len(trials) == 2


def test_tuning_needs_no_more_source_than_a_launch(trials, tmp_path):
    text = "import pykern as pk\n@pk.autotune(group=[1, 2])\n@pk.kernel\ndef fill(a):\n    a[0] = 1\n"
    (file := tmp_path / "gone.py").write_text(text)
    fill, out, names = runpy.run_path(str(file))["fill"], np.zeros(1), {}
    file.unlink()
    fill[1](out, device="cpu")
    assert out == 1
    exec(text.replace("= 1", "= 2"), names)
    with pytest.raises(pk.CompileError, match="from_source"):
        names["fill"][1](out, device="cpu")
