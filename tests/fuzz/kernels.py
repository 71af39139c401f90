"""Differential fuzzing: random kernels on each device, against CPython.

python -m tests.fuzz.kernels FIRST_SEED COUNT [--devices interpret,cpu] [--reduce]
"""

import argparse
import ast
import collections
import textwrap
import traceback
import warnings

import numpy as np

import pykern as pk
from tests.fuzz import cases
from tests.fuzz.programs import SIMD

DEVICES = ("interpret", "cpu", "opencl", "metal-emu")
OUTPUTS = ("wholes", "reals", "totals", "rows")


def kernel_text(batch):
    """A lone case is the kernel itself. Several become its helpers, so that they share a compilation."""
    family = batch[0].family
    decorator = f"@pk.kernel(group={family.group}, simd={SIMD})" if family.group else "@pk.kernel"
    text = "\n\n".join(["import math\nimport pykern as pk", *(case.text for case in batch)])
    if len(batch) == 1:
        return text.replace(f"def {batch[0].name}(", f"{decorator}\ndef {batch[0].name}(")
    arguments = family.parameters.removeprefix("case")
    calls = [f"    {case.name}(case + {position}{arguments})" for position, case in enumerate(batch)]
    return "\n".join([text, "", decorator, f"def batch({family.parameters}):", *calls])


def launch(batch, device):
    family = batch[0].family
    outputs = cases.output_arrays(family, len(batch))
    kernel = pk.from_source(kernel_text(batch))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        image = pk.tensor(cases.IMAGE, storage=family.storage, device=device)
        inputs = [image, *cases.input_arrays(family), *cases.scalars(family)]
        kernel[family.grid](0, *outputs, *inputs, precision=family.precision, device=device)
    return outputs


def difference(case, outputs):
    for name, output, (expected, slack) in zip(OUTPUTS, outputs, case.expected):
        found = output.reshape(-1)
        right = found == expected
        if found.dtype.kind == "f":
            with np.errstate(invalid="ignore"):
                right |= (np.abs(found - expected) <= 2 * slack) | np.isnan(found) & np.isnan(expected)
        if not right.all():
            wrong = right.argmin()
            index = list(map(int, np.unravel_index(wrong, output.shape)))
            return f"wrong result: {name}{index} is {found[wrong]}, and CPython gives {expected[wrong]}"
    return None


def check_alone(case, device):
    """What is wrong with `case` on `device`, if anything."""
    must_report = case.faults if device == "interpret" else []
    try:
        outputs = launch([case], device)
    except Exception as error:
        if isinstance(error, pk.CheckError) and any(fault in error.message for fault in must_report):
            return None
        return f"{type(error).__name__}: {error if isinstance(error, pk.Error) else traceback.format_exc(-4)}"
    if must_report:
        return f"missed fault: it {must_report[0]}"
    return difference(case, [output[0] for output in outputs])


def check(batch, device):
    """The (case, problem) pairs of `batch`."""
    # The interpreter stops at the first fault, and has no compiler to spare.
    together = None
    if device != "interpret" and len(batch) > 1:
        try:
            outputs = launch(batch, device)
        except Exception as error:
            together = [(batch[0], f"{type(error).__name__}: {error}")]
        else:
            found = ((case, difference(case, [part[n] for part in outputs])) for n, case in enumerate(batch))
            together = [(case, problem) for case, problem in found if problem]
            if not together:
                return []
            batch = [case for case, _ in together]
    alone = [(case, problem) for case in batch if (problem := check_alone(case, device))]
    return alone or [(case, f"only in a batch: {problem}") for case, problem in together or ()]


def runs_on(batch, device):
    return pk.device(device).description.float64 or not batch[0].family.float64


def _smaller(tree):
    """Changes `tree` in one way after another. Sending True keeps a change."""
    for node in ast.walk(tree):
        for field, value in ast.iter_fields(node):
            children = value if isinstance(value, list) else [value]
            for position in reversed(range(len(children))):
                child = children[position]
                if isinstance(child, ast.stmt):
                    options = [
                        [],
                        *(getattr(child, name) for name in ("body", "orelse") if hasattr(child, name)),
                    ]
                elif isinstance(child, ast.expr) and not isinstance(getattr(child, "ctx", None), ast.Store):
                    options = [[part] for part in ast.iter_child_nodes(child) if isinstance(part, ast.expr)]
                else:
                    continue
                for option in options:
                    changed = children[:position] + option + children[position + 1 :]
                    setattr(node, field, changed if isinstance(value, list) else changed[0])
                    if (yield):
                        children = changed
                        break
                    setattr(node, field, children if isinstance(value, list) else children[0])


def reduce(case, device, problem):
    """A shorter case with the same kind of problem."""
    tree, kind = ast.parse(case.text), problem.partition(":")[0]
    changes, kept = _smaller(tree), None
    while True:
        try:
            changes.send(kept)
        except StopIteration:
            return case, problem
        try:
            candidate = cases.evaluate(case.seed, ast.unparse(tree))
        except Exception:
            kept = False
            continue
        found = check_alone(candidate, device)
        if kept := bool(found) and found.partition(":")[0] == kind:
            case, problem = candidate, found


def report(case, device, problem):
    return f"seed {case.seed} on {device}: {problem}\n{textwrap.indent(case.text, '    | ')}\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--devices", default=",".join(DEVICES))
    parser.add_argument("--reduce", action="store_true", help="shorten each failing kernel")
    options = parser.parse_args()
    ran, failures = collections.Counter(), 0
    for batch in cases.batches(options.first, options.count):
        for device in options.devices.split(","):
            if runs_on(batch, device):
                ran[device] += len(batch)
                for case, problem in check(batch, device):
                    failures += 1
                    if options.reduce:
                        case, problem = reduce(case, device, problem)
                    print(report(case, device, problem), flush=True)
    print(f"seeds {options.first}+{options.count}: ran {dict(ran)}, {failures} failed")
    return failures > 0


if __name__ == "__main__":
    raise SystemExit(main())
