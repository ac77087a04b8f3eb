"""Linear operators that convolve cyclically, which the Fourier transform makes diagonal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.api.linalg._operator import Hint, LinearOperator, oriented
from headrace.api.linalg._parameterized import Parameterized, inexact, matrix_shape
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import as_dtype
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.ops import elementwise, matrices, movement, sizes
from headrace.ops.broadcasting import conjugate
from headrace.ops.reductions import reduce_prod, reduce_sum


class _Circulant(Parameterized):
    """Its eigenvalues lie in the last `block_depth` axes of `spectrum`."""

    block_depth: int

    def __init__(self, spectrum: Any, dtype: Any, arguments: Mapping[str, Any]) -> None:
        self._spectrum = inexact(spectrum, self.block_depth)
        is_real = None if self._spectrum.dtype.is_complex else True
        super().__init__(as_dtype(dtype), arguments, is_square=True, is_self_adjoint=is_real)

    spectrum = property(lambda self: self._spectrum, doc="The eigenvalues, as they were given.")
    block_shape = property(lambda self: self._spectrum.shape[-self.block_depth :])

    def block_shape_tensor(self) -> Tensor:
        """The shape of one operator's spectrum at run time."""
        return sizes.shape_of(convert(self._spectrum))[-self.block_depth :]

    def convolution_kernel(self, name: str = "convolution_kernel") -> Tensor:
        """What the operator convolves with: the inverse transform of the spectrum."""
        with self._scope(name):
            return elementwise.cast_to(self._transformed("IFFT", self._values()), self.dtype)

    def assert_hermitian_spectrum(self, name: str = "assert_hermitian_spectrum") -> Any:
        """Raises InvalidArgumentError unless the kernel is real, to within rounding."""
        with self._scope(name):
            kernel = self._transformed("IFFT", self._values())
            real = kernel.dtype.real_dtype
            error = abs(elementwise.imag(kernel, Tout=real))
            side = elementwise.cast_to(self.domain_dimension_tensor(), real)
            return self._assert(error < side * float(np.finfo(real.numpy).eps), "real")

    def _values(self) -> Tensor:
        is_double = self._spectrum.dtype.real_dtype is dtypes.float64
        dtype = dtypes.complex128 if is_double else dtypes.complex64
        return elementwise.cast_to(convert(self._spectrum), dtype)

    def _transformed(self, kind: str, x: Tensor) -> Tensor:
        return OPS[f"{kind}{self.block_depth}D" if self.block_depth > 1 else kind](x)

    def _flattened(self, x: Tensor) -> Tensor:
        side = reduce_prod(self.block_shape_tensor())
        batch = sizes.shape_of(x)[: -self.block_depth]
        return movement.reshape(x, movement.concat([batch, [side]], 0))

    def _convolved(self, values: Tensor, adjoint: bool, x: Tensor) -> Tensor:
        values = conjugate(values) if adjoint else values
        rows = elementwise.cast_to(matrices.transposed(x), values.dtype)
        shape = movement.concat([sizes.shape_of(rows)[:-1], self.block_shape_tensor()], 0)
        waves = self._transformed("FFT", movement.reshape(rows, shape))
        waves *= movement.expand_dims(values, -self.block_depth - 1)
        rows = self._flattened(self._transformed("IFFT", waves))
        return elementwise.cast_to(matrices.transposed(rows), self.dtype)

    def _shape(self) -> TensorShape:
        side = self.block_shape.num_elements()
        return matrix_shape([self._spectrum.shape[: -self.block_depth]], side, side)

    def _shape_tensor(self) -> Tensor:
        shape = movement.shape(self._eigvals())
        return movement.concat([shape, shape[-1:]], 0)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._convolved(self._values(), adjoint, oriented(x, adjoint_arg))

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._convolved(1 / self._values(), adjoint, oriented(rhs, adjoint_arg))

    def _eigvals(self) -> Tensor:
        return self._flattened(convert(self._spectrum))

    def _determinant(self) -> Tensor:
        return elementwise.cast_to(reduce_prod(self._eigvals(), -1), self.dtype)

    def _log_abs_determinant(self) -> Tensor:
        logarithms = elementwise.log(elementwise.magnitude(self._eigvals()))
        return elementwise.cast_to(reduce_sum(logarithms, -1), self.dtype)

    def _trace(self) -> Tensor:
        return elementwise.cast_to(reduce_sum(self._eigvals(), -1), self.dtype)

    def _with_spectrum(self, spectrum: Tensor) -> LinearOperator:
        kind: Any = type(self)
        return kind(spectrum, self.dtype, **self._hints())

    def _linop_adjoint(self) -> LinearOperator:
        return self._with_spectrum(conjugate(convert(self._spectrum)))

    def _linop_inverse(self) -> LinearOperator:
        return self._with_spectrum(1 / convert(self._spectrum))


class LinearOperatorCirculant(_Circulant):
    """Matrices in which each column is the one before, rolled down by one."""

    block_depth = 1

    def __init__(
        self,
        spectrum: Any,
        input_output_dtype: Any = dtypes.complex64,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        name: str = "LinearOperatorCirculant",
    ) -> None:
        super().__init__(spectrum, input_output_dtype, locals())


class LinearOperatorCirculant2D(_Circulant):
    """Cyclic convolution of images, whose pixels are the rows of an operand."""

    block_depth = 2

    def __init__(
        self,
        spectrum: Any,
        input_output_dtype: Any = dtypes.complex64,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        name: str = "LinearOperatorCirculant2D",
    ) -> None:
        super().__init__(spectrum, input_output_dtype, locals())


class LinearOperatorCirculant3D(_Circulant):
    """Cyclic convolution of volumes, whose voxels are the rows of an operand."""

    block_depth = 3

    def __init__(
        self,
        spectrum: Any,
        input_output_dtype: Any = dtypes.complex64,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        name: str = "LinearOperatorCirculant3D",
    ) -> None:
        super().__init__(spectrum, input_output_dtype, locals())
