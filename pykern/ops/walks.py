"""What the kernels that move data share: each says what belongs at a place, and a `Walk` does the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from pykern import core as pk
from pykern.ops.places import Place, texel_type
from pykern.ops.plan import Plan, Step, Value
from pykern.ops.spreads import Spread, choose_spread
from pykern.targets.description import DeviceDescription


class Walk(NamedTuple):
    """How a launch covers its result. An element is a slice if the op keeps them `whole`, else a channel."""

    whole: bool
    spread: Spread

    def fetch(self, src: pk.Tensor, place: Place, fill: Any = 0) -> Any:
        b, y, x, c = place
        return src.Read(x, y, c // 4, b=b, fill=fill) if self.whole else src.ReadPerChannel(x, y, c, b=b)

    def constant(self, src: pk.Tensor, value: Any) -> Any:
        return texel_type(src)(value) if self.whole else texel_type(src).scalar(value)

    def fill(self, dst: pk.Tensor, element: Callable[[Place], Any]) -> None:
        """Writes this work item's part of `dst`."""

        def texel(x: Any, y: Any, s: Any, b: Any) -> Any:
            b = pk.batch_id() if b is None else b
            if self.whole:
                return element((b, y, x, 4 * s))
            # Padding lanes repeat the last channel, which keeps their reads in range.
            return texel_type(dst)(
                *[element((b, y, x, min(4 * s + i, dst.Channels() - 1))) for i in range(4)]
            )

        self.spread.fill(dst, texel)


def walked(
    device: DeviceDescription,
    kernel: Any,
    dst: Value,
    *arguments: Any,
    whole: bool,
    spread: Spread | None = None,
    group: tuple[int, ...] | None = None,
) -> Plan:
    """The plan that runs `kernel(dst, walk, *arguments)`."""
    spread = spread or choose_spread(device, dst.descriptor, 4 if whole else 2)
    step = Step(kernel, spread.grid(dst.descriptor), (dst, Walk(whole, spread), *arguments), group)
    return Plan((step,), (dst,))
