"""Launches a case on a device, and says how that differs from CPython."""

import re
import textwrap
import traceback
import warnings
from typing import NamedTuple

import numpy as np

import pykern as pk
from tests.fuzz.arena import Arena
from tests.fuzz.cases import Case
from tests.fuzz.oracle import SIMD

# Faults that constants alone decide. The compiler may refuse these even where they are not reached.
_REFUSALS = re.compile(
    "is out of range for a length|step .* cannot be zero|needs more than 64 bits|does not fit in an int,"
    "|assertion .*always|by zero"
)


class Refused(Exception):
    pass


class Problem(NamedTuple):
    # With only the launch that went wrong.
    case: Case
    device: str
    # The kind, a colon, and the details.
    message: str

    def __str__(self):
        case, [launch] = self.case, self.case.launches
        arguments = ", ".join(
            f"{name}={value if isinstance(value, int) else f'{value.dtype}{list(value.shape)}'}"
            for name, value in launch.arguments.items()
        )
        return (
            f"seed {case.seed} on {self.device}: {self.message}\n"
            f"    grid {launch.grid}, {case.options}\n    {arguments}\n{textwrap.indent(case.text, '    | ')}\n"
        )


def kernel_of(case):
    decorator = f"@pk.kernel(group={case.options.group}, simd={SIMD})" if case.options.group else "@pk.kernel"
    text = case.text.replace("def case(", f"{decorator}\ndef case(")
    return pk.from_source(f"{text}\n\n\nfrom pykern import tile as tl")


def check_launch(kernel, options, launch, device):
    """What is wrong, if anything."""
    arena, raised = Arena(launch.arguments, options, device), None
    try:
        try:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                kernel[launch.grid](*arena.values.values(), precision=options.precision, device=device)
            arena.look()
        except pk.CheckError as error:
            raised = error
            arena.look()
    except Exception as error:
        if isinstance(error, pk.CompileError) and _REFUSALS.search(error.message):
            raise Refused from error
        return f"{type(error).__name__}: {error if isinstance(error, pk.Error) else traceback.format_exc(-4)}"
    if damage := arena.damage():
        return f"damaged memory: {damage}"
    if raised:
        # The Metal emulator reports the stray accesses that a GPU would make in the same way, but with no line.
        if not raised.span:
            return f"fault with no line: {raised}"
        return None if launch.faults or launch.doubts else f"false fault: {raised}"
    if launch.faults:
        return "missed fault: " + "; ".join(f"{kind} at line {line}" for kind, line in sorted(launch.faults))
    return _difference(launch, arena)


def _difference(launch, arena):
    for name, (expected, slack) in launch.expected.items():
        found = (result := arena.result(name)).reshape(-1)
        right = found == expected
        if found.dtype.kind == "f":
            with np.errstate(invalid="ignore"):
                right |= (np.abs(found - expected) <= 2 * slack) | np.isnan(found) & np.isnan(expected)
        if not right.all():
            wrong = right.argmin()
            index = list(map(int, np.unravel_index(wrong, result.shape)))
            doubts = "".join(f", after {kind} at line {line}" for kind, line in sorted(launch.doubts))
            return (
                f"wrong result: {name}{index} is {found[wrong]}, and CPython gives {expected[wrong]}{doubts}"
            )
    return None


def check(case, device):
    """The first `Problem` among the launches of `case`, if there is one."""
    kernel = kernel_of(case)
    for launch in case.launches:
        if message := check_launch(kernel, case.options, launch, device):
            return Problem(case._replace(launches=[launch]), device.name, message)
    return None
