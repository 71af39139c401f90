"""Dots of bytes on processors and drivers that need not be present."""

from dataclasses import replace

import llvmlite.binding as llvm
import numpy as np
import pytest

import pykern as pk
from pykern.compiler.launch import compile_source
from tests.kernels.test_vectors import byte_dots

ARGUMENTS = np.zeros((8, 8), np.int8), np.zeros((8, 8), np.uint8), np.zeros((6, 8), np.int32)


def text_for(language, device, *extensions):
    description = replace(pk.device(device).description, extensions=frozenset(extensions))
    return compile_source(byte_dots.definition, ARGUMENTS, language, description).text


@pytest.mark.parametrize(
    ("triple", "features", "instruction"),
    [
        ("x86_64-linux-gnu", ["avx2", "avxvnni"], "vpdpbusd"),
        ("x86_64-linux-gnu", ["avx2", "avx512f", "avx512vl", "avx512vnni"], "vpdpbusd"),
        ("aarch64-linux-gnu", ["neon", "dotprod"], "sdot"),
    ],
)
def test_llvm_selects_the_instruction(triple, features, instruction):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(features="+" + ",+".join(features), opt=0)
    assert instruction in machine.emit_assembly(llvm.parse_assembly(text_for("llvm", "cpu", *features)))


@pytest.mark.parametrize(
    ("extension", "function"),
    [
        ("cl_khr_integer_dot_product", "dot_4x8packed_us_int("),
        ("cl_arm_integer_dot_product_int8", "arm_dot("),
    ],
)
def test_opencl_calls_an_extension_only_where_it_is_listed(extension, function):
    assert function in text_for("opencl", "cpu", extension) and function not in text_for("opencl", "cpu")
