"""Spells Hopper's warpgroup products as PTX. They need the target sm_90a."""

from __future__ import annotations

from pykern.codegen.printing import Printing
from pykern.ir import build, matrix_nodes
from pykern.ir.nodes import Constant, Expression, Statement, Variable
from pykern.ir.types import uint64

_DESCRIBE = """\
// A matrix in local memory, as wgmma takes it. Its address and strides count 16 bytes.
{prefix} {long} pk_matrix(unsigned int place, unsigned int panel, unsigned int eight_lines, unsigned int swizzle) {{
    return ({long})(swizzle << 30 | eight_lines) << 32 | (panel << 16 | place >> 4);
}}"""
_PRODUCT = """\
{prefix} void {name}(float* d, {left} a, {long} b) {{
    asm volatile("wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16 {{"
        {places}
        "}}, {operands}, {flags};"
        : {sums}
        : {inputs} : "memory");
}}"""
# The C compiler takes a product's sums for ready as soon as it has started.
_HOLD = """\
// Keeps what reads or writes this register on its side of the neighbouring asm statements.
{prefix} float pk_hold(float* sum) {{
    asm volatile("" : "+f"(*sum) :: "memory");
    return *sum;
}}"""
# By the elements in a line.
_SWIZZLES = {64: 1, 32: 2, 16: 3}


def spell(printer: Printing, statement: Statement, declares: Variable | None) -> list[str]:
    hold = printer.helper("pk_hold", _HOLD.format(prefix=printer.function_prefix))
    match statement:
        case matrix_nodes.SetSums(sums=sums):
            name = printer.names[sums] = printer.namer.claim("sums")
            rows = [
                "    " + "".join(f"{printer.code(lane)}, " for lane in build.lanes_of(part)).rstrip()
                for part in statement.operands
            ]
            heading = f"float {name}[{sums.columns // 2}]"
            return [f"{heading} = {{", *rows, "};"] if rows else [f"{heading};"]
        case matrix_nodes.TakeSums(operands=(Constant(value=position),), target=target, sums=sums):
            lanes = [f"{hold}({printer.names[sums]} + {4 * position + lane})" for lane in range(4)]
            heading = f"{printer.type_name(target.type)} " if declares else ""
            return [f"{heading}{printer.names[target]} = {printer.construct(target.type, lanes).code};"]
        case matrix_nodes.OpenProducts():
            lines = []
            for sums in statement.sums:
                loop = f"for (int pk_sum = 0; pk_sum < {sums.columns // 2}; pk_sum++)"
                lines += ["#pragma unroll", f"{loop} {hold}({printer.names[sums]} + pk_sum);"]
            return [*lines, _instruction("wgmma.fence.sync.aligned")]
        case matrix_nodes.StartProduct():
            return [_product(printer, statement)]
        case matrix_nodes.CommitProducts():
            return [_instruction("wgmma.commit_group.sync.aligned")]
        case matrix_nodes.AwaitProducts(pending=pending):
            return [_instruction(f"wgmma.wait_group.sync.aligned {pending}")]
    assert isinstance(statement, matrix_nodes.PublishLocal)
    return [_instruction("fence.proxy.async.shared::cta")]


def _instruction(text: str) -> str:
    return f'asm volatile("{text};" ::: "memory");'


def _matrix(printer: Printing, operand: Expression, panels: matrix_nodes.Panels | None) -> str:
    if not panels:
        return printer.code(operand)
    definition = _DESCRIBE.format(prefix=printer.function_prefix, long=printer.type_name(uint64))
    # Sixteen elements along the depth never leave a panel.
    panel = 1 if panels.is_along_depth else panels.distance // 8
    fields = printer.local_address(operand), panel, panels.pitch, _SWIZZLES[panels.pitch]
    return f"{printer.helper('pk_matrix', definition)}({', '.join(map(str, fields))})"


def _product(printer: Printing, product: matrix_nodes.StartProduct) -> str:
    (left, right), count = product.panels, product.sums.columns // 2
    is_turned = [int(not panels.is_along_depth) for panels in (left, right) if panels]
    forms = ["r" if not panels else "nt"[not panels.is_along_depth] for panels in (left, right)]
    name = f"pk_{'add' if product.adds else 'set'}_product_{product.sums.columns}_{''.join(forms)}"
    inputs = ['"l"(a)'] if left else [f'"r"(a.{lane})' for lane in "xyzw"]
    *lefts, last = (f"%{count + position}" for position in range(len(inputs) + 1))
    rows = [range(first, first + 8) for first in range(0, count, 8)]
    definition = _PRODUCT.format(
        prefix=printer.function_prefix,
        name=name,
        left=printer.type_name(uint64 if left else product.operands[0].type),
        long=printer.type_name(uint64),
        columns=product.sums.columns,
        places='"' + ', "\n        "'.join(", ".join(f"%{at}" for at in row) for row in rows) + '"',
        operands=f"{lefts[0] if left else '{' + ', '.join(lefts) + '}'}, {last}",
        flags=", ".join(map(str, [int(product.adds), 1, 1, *is_turned])),
        sums=",\n          ".join(
            ", ".join(f'"{"=+"[product.adds]}f"(d[{at}])' for at in row) for row in rows
        ),
        inputs=", ".join([*inputs, '"l"(b)']),
    )
    matrices = [_matrix(printer, *pair) for pair in zip(product.operands, product.panels)]
    return f"{printer.helper(name, definition)}({printer.names[product.sums]}, {', '.join(matrices)});"
