"""Reads MSL text for what clang cannot check: Metal's own prohibitions, and a kernel's `[[attributes]]`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from pykern.errors import CompileError
from pykern.runtime.drivers.metal.binding import MAX_BUFFERS, MAX_TEXTURES

_SPACES = r"device|constant|threadgroup|thread"
_BUILT_IN_TYPES = r"(?:packed_)?(?:bool|u?char|u?short|u?int|u?long|half|float)[234]?|void|u?int\d+_t|size_t"

_FORBIDDEN = {
    r"\bdouble[234]?\b": "Metal has no double",
    r"\blong\s+long\b|\b(0x[\da-fA-F]+|\d+)[uU]?(ll|LL)[uU]?\b": "Metal has no long long",
    r"\bgoto\b": "Metal has no goto",
    r"\b(new|delete(?!\s*;)|virtual|try|throw)\b": "Metal has no allocation, virtual functions or exceptions",
    r"\bmain\s*\(": "a Metal function cannot be called main",
    r"\b__(kernel|global|local|constant|private|generic|read_only|write_only)\b|\bext_vector_type\b"
    r"|#\s*pragma\s+OPENCL": "this is OpenCL's spelling, not Metal's",
    r"\b(vertex|fragment)\b": "vertex and fragment are keywords, and only compute kernels are emulated",
}

_POSITIONS = (
    "thread_position_in_grid",
    "thread_position_in_threadgroup",
    "threadgroup_position_in_grid",
    "threads_per_grid",
    "threads_per_threadgroup",
    "threadgroups_per_grid",
    "dispatch_threads_per_threadgroup",
)
_INDICES = (
    "thread_index_in_threadgroup",
    "thread_index_in_simdgroup",
    "simdgroup_index_in_threadgroup",
    "simdgroups_per_threadgroup",
    "dispatch_simdgroups_per_threadgroup",
    "threads_per_simdgroup",
    "thread_execution_width",
)
_LIMITS = {"buffer": MAX_BUFFERS, "texture": MAX_TEXTURES}
_TEXTURE_KINDS = {
    "texture_buffer": "buffer",
    "texture2d": "2d",
    "texture2d_array": "array",
    "texture3d": "3d",
}


class TextureParameter(NamedTuple):
    # As in `ImageFormat`.
    kind: str
    # The MSL name of a lane's type.
    scalar: str


class Entry(NamedTuple):
    """What a kernel function takes, by binding index."""

    buffers: tuple[int, ...]
    textures: dict[int, TextureParameter]
    max_threads: int | None
    # Text to append to the source: it calls the function with the current thread's arguments.
    launcher: str
    # Whether a constant pointer could be given a device one, other than by the launcher.
    passes_constant_pointers: bool


class _Parameter(NamedTuple):
    offset: int
    type: str
    # "buffer", "texture" or the name of a position or index
    attribute: str
    binding: int | None


class Source:
    def __init__(self, text: str) -> None:
        self.text = text
        # Blanking keeps every offset.
        self.code = _blank(r'//[^\n]*|/\*[\s\S]*?\*/|"(?:\\.|[^"\\\n])*"', text)

    def check(self) -> None:
        for pattern, message in _FORBIDDEN.items():
            if found := re.search(pattern, self.code):
                self._refuse(found.start(), message)
        self._check_pointers()
        self._check_program_scope()

    def entry(self, name: str) -> Entry:
        attributes = r"(?:\[\[[^\]]*\]\]\s*)*"
        head = re.search(rf"{attributes}\bkernel\s+{attributes}void\s+{re.escape(name)}\s*\(", self.code)
        if not head:
            raise CompileError(f"the MSL has no kernel function called {name!r}")
        spans = list(self._parameter_spans(head.end()))
        parameters = self._number(
            [self._parameter(*span) for span in spans if self.code[slice(*span)].strip()]
        )
        positions = [parameter for parameter in parameters if parameter.attribute in _POSITIONS]
        for parameter in positions:
            if parameter.type.lstrip("uintshor") != positions[0].type.lstrip("uintshor"):
                self._refuse(parameter.offset, "a kernel's positions and sizes must have equally many lanes")
        limit = re.search(r"max_total_threads_per_threadgroup\((\d+)\)", head[0])
        elsewhere = self.code[: head.start()] + self.code[spans[-1][1] :]
        return Entry(
            tuple(parameter.binding or 0 for parameter in parameters if parameter.attribute == "buffer"),
            {
                parameter.binding or 0: self._texture(parameter)
                for parameter in parameters
                if parameter.attribute == "texture"
            },
            int(limit[1]) if limit else None,
            f"__EMULATOR_LAUNCH({name}, {', '.join(map(_argument, parameters))})",
            bool(re.search(r"\bconstant\b[\w\s:<>,]*[*&]", elsewhere)),
        )

    def _check_pointers(self) -> None:
        # A type's name before * or & can only be a declarator or a cast.
        structs = "".join(f"|{name}" for name in re.findall(r"\bstruct\s+(\w+)", self.code))
        pointer = (
            rf"((?:\b\w+\s+)*)\b(?:{_BUILT_IN_TYPES}{structs})\b((?:\s+(?:const|volatile|{_SPACES}))*)\s*[*&]"
        )
        for found in re.finditer(pointer, self.code):
            if not re.search(rf"\b({_SPACES})\b", found[0]):
                self._refuse(found.end(), "a pointer or reference needs an address space")

    def _check_program_scope(self) -> None:
        code = _blank(r"(?m)^[ \t]*#(?:.*\\\n)*.*", self.code)
        start = depth = 0
        for mark in re.finditer(r"[{};]", code):
            statement = code[start : mark.start()]
            if mark[0] == "{" and not depth and re.match(r"\s*namespace\b", statement):
                start = mark.end()
                continue
            depth = max(0, depth + (mark[0] == "{") - (mark[0] == "}"))
            # A function's body ends its definition; any other braces are followed by a semicolon.
            if depth or (mark[0] == "}" and code[mark.end() : mark.end() + 80].lstrip().startswith(";")):
                continue
            head = re.split(r"[={]", statement)[0]
            allowed = r"\(|\b(constant|sampler|using|typedef|struct|class|union|enum|template|namespace)\b"
            if mark[0] == ";" and head.strip() and not re.search(allowed, head):
                self._refuse(
                    mark.start(), "a variable at program scope must be in the constant address space"
                )
            start = mark.end()

    def _parameter_spans(self, start: int) -> Iterator[tuple[int, int]]:
        depth = 0
        for mark in re.compile(r"[(<\[)>\],]").finditer(self.code, start):
            if not depth and mark[0] in ",)":
                yield start, mark.start()
                start = mark.end()
                if mark[0] == ")":
                    return
            depth += (mark[0] in "(<[") - (mark[0] in ")>]")
        self._refuse(start, "the kernel's parameters do not end")

    def _parameter(self, start: int, end: int) -> _Parameter:
        text = self.code[start:end]
        attributes = re.findall(r"\[\[\s*(\w+)\s*(?:\(([^)]*)\))?\s*\]\]", text)
        type = " ".join(re.sub(r"\w+\s*$", "", re.sub(r"\[\[.*?\]\]", "", text)).split())
        is_texture = bool(re.search(r"\btexture\w+\s*<", type))
        attribute, index = attributes[0] if attributes else ("texture" if is_texture else "buffer", "")
        if len(attributes) > 1 or attribute not in (*_LIMITS, *_POSITIONS, *_INDICES):
            self._refuse(end, f"[[{attributes[-1][0]}]] is unknown here, or one attribute too many")
        if attribute not in _LIMITS:
            type = re.sub(r"\bconst\b", "", type).strip()
            if not re.fullmatch("(uint|ushort)" + "[23]?" * (attribute in _POSITIONS), type):
                self._refuse(end, f"[[{attribute}]] cannot have the type {type}")
            return _Parameter(end, type, attribute, None)
        if attribute == "buffer" and not re.search(r"\b(device|constant)\b.*[*&]", type):
            self._refuse(end, "a buffer is a pointer or reference into the device or constant address space")
        if attributes and not index.strip().isdecimal():
            self._refuse(end, f"[[{attribute}]] needs an index, written as a number")
        return _Parameter(end, type, attribute, int(index) if attributes else None)

    def _number(self, parameters: list[_Parameter]) -> list[_Parameter]:
        """Gives each buffer and texture that states no index the first free one."""
        taken: set[tuple[str, int | None]] = set()
        numbered = {}
        for parameter in sorted(parameters, key=lambda parameter: parameter.binding is None):
            attribute, index = parameter.attribute, parameter.binding
            if limit := _LIMITS.get(attribute):
                if index is None:
                    index = next((free for free in range(limit) if (attribute, free) not in taken), limit)
                if index >= limit:
                    self._refuse(parameter.offset, f"a kernel takes at most {limit} {attribute}s")
            if (attribute, index) in taken:
                self._refuse(parameter.offset, f"two parameters have the same [[{attribute}]]")
            taken.add((attribute, index))
            numbered[parameter] = parameter._replace(binding=index)
        return [numbered[parameter] for parameter in parameters]

    def _texture(self, parameter: _Parameter) -> TextureParameter:
        found = re.search(r"(\w+)\s*<\s*(\w+)", parameter.type)
        if not found or found[1] not in _TEXTURE_KINDS:
            self._refuse(parameter.offset, f"{parameter.type} is not one of {', '.join(_TEXTURE_KINDS)}")
        return TextureParameter(_TEXTURE_KINDS[found[1]], found[2])

    def _refuse(self, offset: int, message: str) -> NoReturn:
        line = self.text.count("\n", 0, offset)
        raise CompileError(f"MSL line {line + 1}: {message}\n    {self.text.split(chr(10))[line].strip()}")


def _blank(pattern: str, text: str) -> str:
    return re.sub(pattern, lambda found: re.sub(r"[^\n]", " ", found[0]), text)


def _argument(parameter: _Parameter) -> str:
    if parameter.binding is None:
        return f"__EMULATOR_BUILTIN({parameter.attribute}, {parameter.type})"
    type = re.sub(r"\b__restrict\w*", "", parameter.type)
    return f"__EMULATOR_{parameter.attribute.upper()}({parameter.binding}, {type})"
