"""Kernel files as people save them behave as clean ones, or get a message that names the cause."""

import importlib
import importlib.util
import linecache
import os
import sys
import zipfile

import numpy as np
import pytest

import pykern as pk
from pykern import cli

TEXT = '''\
"""Größe: a docstring."""
import pykern as pk

def twice(größe):
    return 2 * größe  # é

@pk.kernel
def scale(a, shift):
    """Two lines,
and the second is flush left."""
    i = pk.global_id(0)
    if i > 0:
        größe = "é" and a[i + shift]
        a[i] = twice(größe) + \\
            1
'''
SAVED = {
    "clean": TEXT.encode(),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "bom and crlf": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs": TEXT.replace("    ", "\t").encode(),
    "latin-1": TEXT.replace('"""Größe: a docstring."""', "# -*- coding: latin-1 -*-").encode("latin-1"),
    "no last newline": TEXT.rstrip().encode(),
    "form feed": TEXT.replace("\n\n@", "\n\f\n@").encode(),
    "line separator in a comment": TEXT.replace("# é", "# \u2028 \x85 \x1c").encode(),
    "decomposed accents": TEXT.replace("twice(größe) +", "twice(gro\u0308ße) +").encode(),
}


def load(path):
    spec = importlib.util.spec_from_file_location("saved", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def saved(folder, data):
    path = folder / "mein Kernel ü.py"
    path.write_bytes(data)
    return path


def result(kernel, device="interpret"):
    kernel[3](a := np.array([1, 2, 3], np.int32), 0, device=device)
    return a.tolist()


@pytest.fixture(autouse=True)
def no_bytecode(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


@pytest.mark.parametrize("form", SAVED)
def test_the_result_the_source_and_the_diagnostics_are_the_same(tmp_path, form):
    kernel, arguments = load(saved(tmp_path, SAVED[form])).scale, (np.zeros(3, np.int32), 1)
    assert result(kernel) == [1, 5, 7]
    assert kernel.source("opencl", *arguments) == pk.from_source(TEXT).source("opencl", *arguments)
    with pytest.raises(pk.CheckError) as caught:
        kernel[3](*arguments, device="interpret")
    assert str(caught.value).startswith(f"{tmp_path / 'mein Kernel ü.py'}:13: ")
    assert str(caught.value).splitlines()[1] == '    größe = "é" and a[i + shift]'


@pytest.mark.parametrize("form", [form for form in SAVED if form != "latin-1"])
def test_their_text_serves_from_source(form):
    assert result(pk.from_source(SAVED[form].decode())) == [1, 5, 7]


@pytest.mark.parametrize("form", SAVED)
def test_the_emit_command_reads_them(tmp_path, form):
    words = [str(saved(tmp_path, SAVED[form])), "scale", "array(3, 'int32')", "0", "-o", str(tmp_path)]
    assert cli.main(["emit", *words]) == 0
    assert (tmp_path / "scale.cl").read_text() == pk.from_source(TEXT).source(
        "opencl", np.zeros(3, np.int32), 0
    )


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_the_emit_command_explains_what_python_cannot_read(tmp_path, capsys, encoding):
    assert cli.main(["emit", str(saved(tmp_path, TEXT.encode(encoding))), "scale"]) == 1
    assert "UTF-8" in capsys.readouterr().err


def test_names_beyond_ascii_reach_every_device(tmp_path, device):
    text = TEXT.replace("scale", "缩放").replace("shift", "сдвиг")
    assert result(load(saved(tmp_path, text.encode())).缩放, device) == [1, 5, 7]


def test_a_caret_points_past_wide_characters_and_tabs(tmp_path):
    kernel = load(saved(tmp_path, SAVED["tabs"].replace(b"a[i + shift]", b"missing"))).scale
    with pytest.raises(pk.CompileError) as caught:
        result(kernel)
    _, line, carets, _ = str(caught.value).splitlines()
    assert line[carets.index("^") : len(carets)] == "missing"


EDITS = {
    "a constant": TEXT.replace("2 * größe", "3 * größe"),
    "lines above": "# one\n# two\n" + TEXT,
    "half typed": TEXT.replace("if i > 0:", "if i > "),
    "emptied": "",
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_after_import_does_not_change_the_kernel(tmp_path, edit):
    path = saved(tmp_path, TEXT.encode())
    first, second = load(path).scale, load(path).scale
    path.write_bytes(EDITS[edit].encode())
    os.utime(path, (1, 1))
    assert result(first) == [1, 5, 7]
    linecache.checkcache()  # as printing any traceback does
    assert result(second) == [1, 5, 7]


def test_an_edited_helper_in_another_file_is_named(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "edited_helper", raising=False)
    (tmp_path / "edited_helper.py").write_text("def twice(value):\n    return 2 * value\n")
    text = TEXT.replace("@pk.kernel", "from edited_helper import twice\n@pk.kernel")
    kernel = load(saved(tmp_path, text.encode())).scale
    (tmp_path / "edited_helper.py").write_text("def twice(value):\n    return 3 * value\n")
    with pytest.raises(pk.CompileError, match=r"edited_helper\.py was edited after 'twice' was imported"):
        result(kernel)
    del sys.modules["edited_helper"]


def test_a_reloaded_module_runs_its_new_text(tmp_path):
    path = saved(tmp_path, TEXT.encode())
    old = load(path).scale
    assert result(old, "cpu") == [1, 5, 7]
    path.write_bytes(EDITS["a constant"].encode())
    os.utime(path, (1, 1))
    assert result(load(path).scale, "cpu") == [1, 7, 10]
    assert result(old) == [1, 5, 7]


def test_a_deleted_file_and_a_zipped_one(tmp_path, monkeypatch):
    path = saved(tmp_path, TEXT.encode())
    kernel = load(path).scale
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.writestr("zipped_kernel.py", SAVED["crlf"])
    path.unlink()
    assert result(kernel) == [1, 5, 7]
    monkeypatch.syspath_prepend(tmp_path / "app.zip")
    assert result(importlib.import_module("zipped_kernel").scale) == [1, 5, 7]
    del sys.modules["zipped_kernel"]
