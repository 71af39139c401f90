"""Into and out of SSA form, which `pykern.ir.nodes.Feed` describes."""

from pykern.transforms.ssa.entering import copy_in_ssa, into_ssa
from pykern.transforms.ssa.leaving import out_of_ssa

__all__ = ["copy_in_ssa", "into_ssa", "out_of_ssa"]
