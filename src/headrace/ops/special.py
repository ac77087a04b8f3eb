"""Special functions, which SciPy computes."""

from __future__ import annotations

from headrace.core.dtypes import FLOATS
from headrace.core.op import Kind
from headrace.ops.broadcasting import unary
from headrace.ops.numerics import scipy_special

digamma = unary("Digamma", scipy_special("psi"), FLOATS, kind=Kind.HOST)
