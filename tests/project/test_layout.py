"""The tree is as docs/architecture.md says."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pykern as pk

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "pykern"
SOURCES = sorted(PACKAGE.rglob("*.py"))

# A stage imports itself and those of a lower rank.
RANKS = {"ir": 0, "language": 1, "frontend": 2, "codegen": 2, "runtime": 3, "ops": 4, "graph": 5, "cli": 6}


def imported_stages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                parts = (prefix + alias.name).split(".")
                if parts[0] == "pykern" and parts[1:] and parts[1] in RANKS:
                    yield parts[1]


def test_imports_run_one_way():
    assert {path.name for path in PACKAGE.iterdir() if (path / "__init__.py").exists()} == set(RANKS)
    upward = [
        (str(path.relative_to(ROOT)), other)
        for path in SOURCES
        if (stage := path.relative_to(PACKAGE).parts[0]) in RANKS
        for other in imported_stages(path)
        if other != stage and RANKS[other] >= RANKS[stage]
    ]
    assert upward == []


def test_target_text_is_only_in_codegen():
    pattern = re.compile("asm volatile|__kernel|metal_stdlib|__global__")
    assert [
        path for path in SOURCES if "codegen" not in path.parts and pattern.search(path.read_text())
    ] == []


def test_the_architecture_page_names_real_files_and_every_pass():
    page = (ROOT / "docs/architecture.md").read_text()
    named = set(re.findall(r"`([\w/]+(?:\.py|/))`", page))
    assert [name for name in named if not any(PACKAGE.rglob(name.rstrip("/")))] == []
    passes = {path.name for path in (PACKAGE / "ir/passes").glob("[a-z]*.py")}
    assert passes <= named


def test_every_public_name_is_documented():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    words = set(re.findall(r"\w+", manual))
    assert [name for name in (*pk.__all__, *pk.ops.__all__) if name not in words] == []
    assert all(hasattr(pk, name) for name in pk.__all__)


def test_importing_loads_no_heavy_dependency():
    program = "import sys, pykern; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert not {"pyopencl", "llvmlite", "numba", "cuda", "tflite", "tqdm", "pytest", "torch"} & set(loaded)
