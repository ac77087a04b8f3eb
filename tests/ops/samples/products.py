from itertools import product

from headrace.core.errors import InvalidArgumentError
from ops.sample import Sample, normal

FLIPS = list(product((False, True), repeat=2))


def matrix(*shape, flipped=False, dtype="float32"):
    values = normal(*shape, dtype=dtype)
    return values.mT.copy() if flipped else values


def einsum(equation, *shapes, **options):
    inputs = [normal(*shape) for shape in shapes]
    return Sample("Einsum", inputs=inputs, equation=equation, about=equation, **options)


SAMPLES = (
    *(
        Sample(
            "MatMul",
            a=matrix(2, 3, flipped=left, dtype=dtype),
            b=matrix(3, 4, flipped=right, dtype=dtype),
            transpose_a=left,
            transpose_b=right,
        )
        for dtype in ("float32", "complex64")
        for left, right in FLIPS
    ),
    Sample("MatMul", a=normal(2, 0), b=normal(0, 3), about="nothing to sum"),
    Sample("MatMul", a=normal(2, 3), b=normal(2, 3), raises=InvalidArgumentError),
    Sample("MatMul", a=normal(3), b=normal(3, 2), raises=InvalidArgumentError),
    *(
        Sample(
            "BatchMatMulV2",
            x=matrix(2, 1, 2, 3, flipped=left, dtype=dtype),
            y=matrix(*batch, 3, 4, flipped=right, dtype=dtype),
            adj_x=left,
            adj_y=right,
        )
        for dtype, batch in [("float32", [3]), ("complex64", [])]
        for left, right in FLIPS
    ),
    Sample("BatchMatMulV2", x=normal(2, 2, 2), y=normal(3, 2, 2), raises=InvalidArgumentError),
    Sample("BatchMatMul", x=normal(2, 2, 3), y=normal(2, 4, 3), adj_y=True),
    Sample("Cross", a=normal(2, 3), b=normal(2, 3)),
    Sample(
        "Cross",
        a=normal(2),
        b=normal(2),
        raises=InvalidArgumentError,
        unlike_tensorflow="It raises FailedPreconditionError.",
    ),
    einsum("bij,bjk->bki", (2, 2, 3), (2, 3, 4)),
    einsum("abc,cde->abde", (2, 1, 3), (3, 2, 2)),
    einsum("bqhd,bkhd->bhqk", (2, 3, 2, 2), (2, 1, 2, 2)),
    einsum("i,j->ij", (2,), (3,)),
    einsum("i,i->", (3,), (3,)),
    einsum(",i->i", (), (3,)),
    einsum("ij,k->i", (2, 3), (4,)),
    einsum("...ij,...j->...i", (2, 1, 2, 3), (4, 3)),
    einsum("i...,i->...", (2, 3, 4), (2,)),
    einsum("iij,jk->ki", (2, 2, 3), (3, 4)),
    einsum("ii->", (3, 3)),
    einsum("iji->ij", (2, 3, 2)),
    einsum("ij->iji", (2, 3)),
    einsum("ij,jk->ik", (2, 0), (0, 3)),
    Sample("Einsum", inputs=[normal(2, 3, dtype="complex64")] * 2, equation="ij,kj->ik"),
    einsum("ij,jk->ik", (2, 3), (2, 3), raises=InvalidArgumentError),
    einsum("ij->i", (2,), raises=InvalidArgumentError),
    einsum("i->j", (2,), raises=InvalidArgumentError, unlike_tensorflow="It accepts this."),
)
