"""A process that is forked while another thread uses a model can use it too."""

import multiprocessing
import os
import threading

import numpy as np
import pytest
from tqdm import tqdm

import pykern as pk
from pykern import ops

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]
ONES = np.ones((1, 64, 64, 4), np.float32)


def assert_passes_in_children(check, meanwhile, children=5):
    is_done, has_started = threading.Event(), threading.Event()

    def loop():
        while not is_done.is_set():
            meanwhile()
            has_started.set()

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        assert has_started.wait(60)
        for _ in range(children):
            child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
            child.start()
            child.join(60)
            child.kill()
            assert child.exitcode == 0
    finally:
        is_done.set()
        thread.join()


def test_a_child_runs_a_model_that_another_thread_was_running():
    graph = pk.Graph()
    model = graph.compile(ops.neg(graph.input(ONES.shape)), "cpu")

    def check():
        assert (model.run(2 * ONES)[0] == -2).all()

    assert_passes_in_children(check, lambda: model.run(ONES))


def test_a_child_inherits_variables_between_runs():
    graph = pk.Graph()
    x, counters = graph.input(ONES.shape), [graph.variable(0 * ONES) for _ in range(4)]
    for counter in counters:
        graph.assign(counter, ops.add(counter, x))
    model = graph.compile(counters, "cpu")

    def check():
        counts = np.array(model.run(ONES))
        assert 2 <= counts.min() == counts.max()

    assert_passes_in_children(check, lambda: model.run(ONES), 10)


def test_a_child_compiles_a_model_while_another_thread_draws_a_bar():
    def check():
        graph = pk.Graph()
        assert (graph.compile(ops.neg(graph.input(ONES.shape)), "cpu").run(ONES)[0] == -1).all()

    def draw():
        with tqdm.get_lock():
            threading.Event().wait(0.05)

    check()
    assert_passes_in_children(check, draw, 2)
