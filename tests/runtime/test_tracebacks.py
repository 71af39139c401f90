"""An error of the user's shows the user's frames."""

import subprocess
import sys
import traceback

import numpy as np
import pytest

import pykern as pk

OUT = np.zeros(4, np.float32)


@pytest.fixture(autouse=True)
def as_users_have_it(monkeypatch):
    monkeypatch.delenv("PYKERN_DEBUG", raising=False)


@pk.kernel
def unknown(out):
    out[0] = nope  # noqa: F821


@pk.kernel
def store(out, at):
    out[at] = 1


@pk.kernel
def annotated(out: list):
    pass


class Holder:
    @pk.kernel
    def unknown(self, out):
        out[0] = nope  # noqa: F821

    tuned = pk.autotune(group=[1, 2])(unknown)


def in_a_graph():
    unknown[1](pk.Graph().empty((1, 1, 4)))


def when_warm():
    store[1](OUT, 0, device="interpret")
    store[1](OUT, 9, device="interpret")


MISTAKES = {
    "launch": lambda: unknown[1](OUT, device="cpu"),
    "arguments": lambda: store[1](OUT, device="cpu"),
    "annotation": lambda: annotated[1](OUT),
    "fault": when_warm,
    "bind": lambda: unknown.bind(1, OUT, device="cpu"),
    "source": lambda: unknown.source("opencl", OUT),
    "export": lambda: pk.export(unknown, "unused", OUT),
    "method": lambda: Holder().unknown[1](OUT, device="cpu"),
    "method's source": lambda: Holder().unknown.source("msl", OUT),
    "tuned": lambda: pk.autotune(group=[1, 2])(unknown)[2](OUT, device="cpu"),
    "tuned method": lambda: Holder().tuned[2](OUT, device="cpu"),
    "decorator": lambda: pk.kernel(len),
    "text": lambda: pk.from_source("def ("),
    "tensor": lambda: pk.tensor(OUT, device="cpu"),
    "op": lambda: pk.ops.reshape(pk.tensor(np.ones((1, 1, 4)), device="cpu"), (1, 1, 5)),
    "graph": in_a_graph,
    "compile": lambda: (graph := pk.Graph()).compile(graph.input((1, 1, 4)), "cpu", storage="shelf"),
    "load": lambda: pk.load("no such file.tflite", "cpu"),
}


def files_in(error):
    return {frame.filename for frame in traceback.extract_tb(error.__traceback__)}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=list(MISTAKES))
def test_no_frame_is_ours(mistake):
    with pytest.raises(pk.Error) as caught:
        mistake()
    assert files_in(caught.value) == {__file__}
    assert pk.__path__[0] not in "".join(traceback.format_exception(caught.value))


def test_the_users_frames_beneath_ours_stay():
    class Settings:
        @property
        def size(self):
            return pk.tensor(OUT, device="cpu")

    with pytest.raises(pk.Error) as caught:
        pk.from_source("def fill(out, settings: pk.Const):\n    out[0] = settings.size").source(
            "ir", OUT, Settings()
        )
    assert ", in size\n" in "".join(traceback.format_exception(caught.value))


def test_debugging_and_bugs_keep_every_frame(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(pk.Error) as caught:
        patch.setenv("PYKERN_DEBUG", "verify")
        MISTAKES["source"]()
    assert len(files_in(caught.value)) > 3
    monkeypatch.setattr("pykern.compiler.pipeline.lower", None)
    with pytest.raises(TypeError) as caught:
        store.source("opencl", OUT, 0)
    assert len(files_in(caught.value)) > 3


def test_in_a_notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cell = "import numpy, pykern as pk\n@pk.kernel\ndef fill(a):\n    a[0] = nope\nfill[1](numpy.zeros(1), device='cpu')"
    program = f"from IPython import InteractiveShell; InteractiveShell.instance().run_cell({cell!r})"
    shown = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "'nope' is not defined" in shown and "fill" in shown and "File " not in shown
