"""The precisions."""

from __future__ import annotations

import enum
from typing import Any, NoReturn

from pykern.errors import LaunchError
from pykern.ir.types import Type, bfloat16, float16, float32
from pykern.targets.description import DeviceDescription


class Precision(enum.StrEnum):
    """How floats are stored (`pk.flt`) and how they are summed (`pk.accum`)."""

    F32 = "f32"
    F32_F16 = "f32_f16"
    F16 = "f16"
    F32_BF16 = "f32_bf16"

    @property
    def flt(self) -> Type:
        return float32 if self is Precision.F32 else bfloat16 if self is Precision.F32_BF16 else float16

    @property
    def accum(self) -> Type:
        return float16 if self is Precision.F16 else float32

    def summed(self, type: Type) -> Type:
        """What a sum of floats of `type` is kept in."""
        return type.with_scalar(self.accum if type.is_half else float32) if type.is_narrow_float else type

    def widens_terms(self, type: Type) -> bool:
        """Whether arithmetic in `type` that is added into a float32 is done in float32."""
        return type.is_encoded or (type.is_half and self.flt is not self.accum)

    @classmethod
    def select(cls, device: Any, allow_loss: bool) -> Precision:
        """F32, or with loss allowed F16 where `device` rounds to nearest and F32_F16 where it does not.

        `device` is what `pk.device` gives, or the name of a GPU that need not be present, such as "Mali-G78".
        """
        description = getattr(device, "description", device)
        if not isinstance(description, DeviceDescription):
            from pykern.targets.catalogue import describe

            description = describe(device)
        if not allow_loss:
            return cls.F32
        return cls.F16 if description.round_to_nearest else cls.F32_F16

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise LaunchError(f"{value!r} is not a precision", "Use 'f32', 'f32_f16', 'f32_bf16' or 'f16'.")
