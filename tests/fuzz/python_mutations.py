"""Damaged kernel source: a valid kernel with a few pieces of other Python spliced in."""

import ast
import copy
import io
import tokenize

import numpy as np

import pykern as pk

HEADER = """\
import math
import numpy as np
import pykern as pk

TABLE, NAMES, SCALE = np.arange(6.0).reshape(2, 3), {"a": 1}, 2.5

def helper(value, scale=2.0, *more, **named):
    if value is None:
        return 0, 1
    return value * scale, value

"""
PARAMETERS = "(src: pk.Tensor, dst: pk.Tensor, a, out, n: int, flag: pk.Const):\n"
BODIES = (
    """\
    x, y = pk.global_id(0), pk.global_id(1)
    total = pk.accum4(0)
    for s in range(src.Slices()):
        total += src.Read(x + 1, y, s, border="zero")
    mean = (total.x + total.y + total.z + total.w) / src.Channels()
    for s in range(src.Slices()):
        dst.Write((src.Read(x, y, s, fill=-math.inf) - mean) * SCALE, x, y, s)
""",
    """\
    x, y = pk.global_id(0), pk.global_id(1)
    tile = pk.local_array((2, 8), pk.float32)
    tile[pk.local_id(1), pk.local_id(0)] = a[y, x]
    pk.barrier()
    best = pk.group_max(tile[-1, 7 - x]) + pk.simd_shuffle(a[y, x], x + 1)
    if flag and x < n:
        pk.atomic_add(out, (0, x % 2), int(best))
""",
    """\
    x, y = pk.global_id(0), pk.global_id(1)
    own = pk.private_array(3, pk.flt4)
    for k in pk.unroll(range(3)):
        own[k] = a[y, 4 : 4 + 4] * TABLE[1, k]
    first, second = helper(own[x % 3].xy, scale=n)
    count = 0
    while count < n and not first.x > 100:
        count += 1
        first.y = max(first.y, second[0], 0.5) if count % 2 else abs(first.x) // 2
    assert count <= n, "counted"
    out[y, x] = count + sum(k * NAMES["a"] for k in (1, 2, 3))
""",
    """\
    x, y = pk.global_id(0), pk.global_id(1)
    address = src.GetAddress(x, y, 0)
    weights = [src.Read(address + k * src.SliceStride()) for k in range(2)]
    blend = src.ReadBilinear(x / 2, y * 0.5, 1) + src.ReadPerChannel(x, y, n)
    for k, weight in enumerate(weights):
        if k == n:
            continue
        dst.Write(pk.where(weight > 0, pk.dot(weight, blend), pk.exp(blend)), x, y, k)
""",
)
EXPRESSIONS = """\
0; -1; 2; 31; 70000; 2**31; -2**63; 2**64; 10**400; 1e400; 1e-400; 0.5; -0.0; 1j; True; None; ...; ''
'zero'; b'x'; (); (1,); (1, 2.5); (x, y); [x, 0]; ((1, 2), (3,)); {1: 2}; {1}; f'{x}'; f'{x!r:>4}'
math.nan; math.inf; math; np; pk; x; y; n; a; out; src; dst; flag; TABLE; NAMES; helper; undefined; a[0]
a.shape; a[y, x]; out[y, x]; TABLE[x % 2]; pk.float4(x); pk.int2(x, y); pk.half4(1); pk.uint8(x)
pk.int64(n); pk.uint64(n); pk.float64(x); pk.float32; pk.flt4; float; np.float32; np.int8(3); range(n)
range(4); range(0, 4, 0); range(10**9); pk.unroll(range(10**6)); lambda: x; pk.barrier(); pk.batch_id()
src.Read; src.Read(x, y, 0); src.GetAddress(x, y, 0); src.SliceStride(); x > 0; a.T
pk.local_array(4, int); pk.private_array((2, 2), bool); pk.local_array(2**20, pk.float4); pk.float4(x) > 0
mutant; _ + _; _ - _; _ * _; _ / _; _ // _; _ % _; _ ** _; _ @ _; _ << _; _ >> _; _ & _; _ | _; -_; +_; ~_
not _; _ and _; _ or _; _ < _; _ == _; _ < _ < _; _ is _; _ in _; _ if _ else _; _[_]; _[_, _]; _[_:_]
_[::_]; _[...]; _[None]; _(_); _(*_); _(**_); (_, _); [_] * _; [*_]; _.x; _.wzyx; _.shape; _.size; _.dtype
_.astype(_); _.real; _.__class__; (z := _); (lambda z: z)(_); [z for z in _]; [_ for z in range(3) if _]
sum(_); sum(_ for z in _); any(_); len(_); int(_); float(_); bool(_); abs(_); min(_); max(_, _)
max(_, key=_); round(_); round(_, _); divmod(_, _); pow(_, _); tuple(_); list(_); zip(_, _); str(_)
enumerate(_); reversed(_); sorted(_); range(_); range(_, _, _); isinstance(_, _); print(_)
print(_, sep=_); type(_); math.sqrt(_); math.floor(_); math.log(_, _); math.gcd(_, _); math.prod(_)
math.isnan(_); np.exp(_); np.zeros(_); pk.dot(_, _); pk.where(_, _, _); pk.clamp(_, _, _)
pk.bitcast(_, _); pk.float4(_); pk.int4(_, _); pk.int8(_); pk.flt(_); pk.global_id(_); pk.group_size(_)
pk.group_sum(_); pk.simd_max(_); pk.simd_broadcast(_, _); pk.unroll(_); helper(_, _)
pk.atomic_add(_, _, _); pk.atomic_cas(out, (0, 0), _, _); pk.local_array(_, _); pk.private_array(_, _)
pk.fma(_, _, _); src.Read(_); src.Read(_, _, _); src.Read(x, y, 0, b=_, z=_)
src.Read(x, y, 0, border=_, fill=_); dst.Write(_, _, _, _); src.ReadNearest(_, _, _)
src.ReadPerChannel(_, _, _); src.GetAddress(_, _, _)"""
# In a statement, `__` stands for the one that it replaces.
_SIMPLE_STATEMENTS = """\
pass; break; continue; return; return _; del x; global SCALE; import os; raise _; assert _, _; x = _
x, y = _; x, *y = _; x = y = _; x: int; x: float = _; x += _; n = _; a = _; src = _; _; a[_] = _
out[y, x] = _; out[y, x] += _; a[y, 0:4] = _; x.y = _; x[_] = _; TABLE[0] = _; yield _"""
STATEMENTS = (
    *_SIMPLE_STATEMENTS.replace("\n", "; ").split("; "),
    *("if _: __", "if _: pass\nelse: __", "while _:\n __\n break", "for x in _: __", "for x, y in _: __"),
    *("for k in range(n): __", "for out[0, 0] in (1, 2): __", "with _: __", "class C: pass", "if x: return"),
    *("try: __\nexcept: pass", "def helper(z=_):\n __\n return z", "match _:\n case 1: __", "if x: y = _"),
)
WORDS = ("", "(", ")", ":", ",", "=", "\t", "\\", "\0", "'", "#", "\x0c", "é", "async ", "lambda ", "*", "@")


def _filled(template, random, hole, pool):
    """`template` with `hole` for one blank and members of `pool` for the others."""

    class Filler(ast.NodeTransformer):
        def visit_Expr(self, node):
            return hole if getattr(node.value, "id", "") == "__" else self.generic_visit(node)

        def visit_Name(self, node):
            if node.id != "_":
                return node
            if isinstance(hole, ast.expr) and random.random() < 0.5:
                return copy.deepcopy(hole)
            return copy.deepcopy(random.choice(pool))

    return Filler().visit(ast.parse(template).body[0])


def mutated_source(random):
    function = ast.parse(f"def mutant{PARAMETERS}{random.choice(BODIES)}").body[0]
    templates = EXPRESSIONS.replace("\n", "; ").split("; ")
    pool = [ast.parse(text, mode="eval").body for text in templates if "_" not in text.replace("_id", "")]
    # Numbers are favoured, so that more mutants get past the first check.
    pool += [ast.parse(text, mode="eval").body for text in ("x", "y", "n", "1", "0", "a[y, x]", "x > 0")] * 12
    for _ in range(random.choice((1, 1, 1, 1, 2))):
        slots = [
            (parent, field, value, position)
            for parent in [function, *(node for statement in function.body for node in ast.walk(statement))]
            for field, value in ast.iter_fields(parent)
            for position, child in enumerate(value if isinstance(value, list) else [value])
            if isinstance(child, ast.stmt | ast.expr)
            and field != "func"
            and not isinstance(parent, ast.Attribute)
        ]
        wanted = ast.stmt if random.random() < 0.3 else ast.expr
        random.shuffle(slots)
        for parent, field, value, position in slots:
            old = value[position] if isinstance(value, list) else value
            if isinstance(old, wanted) and not isinstance(getattr(old, "ctx", None), ast.Store):
                new = _filled(
                    random.choice(STATEMENTS if wanted is ast.stmt else templates), random, old, pool
                )
                if wanted is ast.stmt:
                    value[position : position + random.randint(0, 1)] = [new]
                elif isinstance(value, list):
                    value[position] = new.value
                else:
                    setattr(parent, field, new.value)
                break
    text = ast.unparse(ast.fix_missing_locations(function)) + "\n"
    if random.random() < 0.08:
        # Only the body is touched, since a module's own errors are Python's to report.
        token = random.choice(
            [t for t in tokenize.generate_tokens(io.StringIO(text).readline) if t.start[0] > 1][:-2]
        )
        lines = text.splitlines(keepends=True)
        line = lines[token.start[0] - 1]
        lines[token.start[0] - 1] = line[: token.start[1]] + random.choice(WORDS) + line[token.end[1] :]
        text = "".join(lines)
    return f"{HEADER}@pk.kernel(group=(8, 2), simd=8)\n{text}"


def arguments(random, device):
    precision = random.choice(("f32", "f32", "f32_f16", "f16"))
    storage = random.choice(("buffer", "dense", "texture_2d", "texture_array"))
    values = np.linspace(-1, 1, 2 * 8 * 7).reshape(2, 8, 7)
    src, dst = (pk.tensor(values, precision=precision, storage=storage, device=device) for _ in range(2))
    return src, dst, np.arange(-4, 12, dtype=np.float32).reshape(2, 8), np.zeros((2, 8), np.int32), 3, True
