import numpy as np

from headrace.core.errors import InvalidArgumentError
from ops.sample import Sample, normal

ALIGNMENTS = ("RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT")
SIGNS = "The signs of the vectors are arbitrary. tests/api/test_linalg.py compares what is not."
NOT_CONJUGATED = "Its complex gradient disagrees with finite differences."
UNSET = "It leaves garbage in the outputs that it does not compute."
DEFECTIVE = [[[2, 1], [0, 2]], [[2, 1], [-1, 3]]]
OPEN_SIZE = {"num_rows": -1, "num_cols": -1}


def regular(*shape, dtype="float32"):
    """Matrices that are far from singular."""
    return (normal(*shape, dtype=dtype) + 4 * np.eye(*shape[-2:])).astype(dtype)


def definite(*shape, dtype="float32"):
    a = regular(*shape, dtype=dtype)
    return a @ a.mT.conj()


def bad(name, **arguments):
    return Sample(name, raises=InvalidArgumentError, **arguments)


DIAGONALS = (
    Sample("MatrixDiagV3", diagonal=normal(2, 3), k=0, padding_value=0.0, **OPEN_SIZE),
    Sample("MatrixDiagV3", diagonal=normal(2), k=-1, num_rows=3, num_cols=4, padding_value=9.0),
    bad("MatrixDiagV3", diagonal=normal(2), k=0, num_rows=3, num_cols=3, padding_value=0.0),
    Sample("MatrixDiagPartV3", input=normal(2, 3, 4), k=0, padding_value=0.0),
    Sample("MatrixDiagPartV3", input=normal(3, 4), k=-2, padding_value=0.0),
    bad("MatrixDiagPartV3", input=normal(3, 4), k=4, padding_value=0.0),
    Sample("MatrixSetDiagV3", input=normal(2, 3, 4), diagonal=normal(2, 3), k=1),
    bad("MatrixSetDiagV3", input=normal(3, 3), diagonal=normal(2), k=0),
    *(
        Sample(name, k=[-1, 2], align=align, **arguments)
        for align in ALIGNMENTS
        for name, arguments in [
            ("MatrixDiagV3", {"diagonal": normal(2, 4, 3), "padding_value": 9.0, **OPEN_SIZE}),
            ("MatrixDiagPartV3", {"input": normal(2, 3, 4), "padding_value": 9.0}),
            ("MatrixSetDiagV3", {"input": normal(3, 4), "diagonal": normal(4, 3)}),
        ]
    ),
    Sample("MatrixDiag", diagonal=normal(2, 3)),
    Sample("MatrixDiagPart", input=normal(2, 3, 2)),
    Sample("MatrixSetDiag", input=normal(3, 2), diagonal=normal(2)),
    Sample("MatrixBandPart", input=normal(2, 3, 4), num_lower=-1, num_upper=0),
    Sample("MatrixBandPart", input=normal(4, 4), num_lower=1, num_upper=2),
    bad("MatrixBandPart", input=normal(2, 2), num_lower=3, num_upper=0),
    Sample("Diag", diagonal=normal(2, 3)),
    Sample("DiagPart", input=normal(2, 3, 2, 3)),
    bad("DiagPart", input=normal(2, 3)),
)


def solvers(dtype):
    real_only = {"unlike_tensorflow_gradient": NOT_CONJUGATED if dtype == "complex64" else ""}

    def values(*shape):
        return normal(*shape, dtype=dtype)

    def square(*batch):
        return regular(*batch, 3, 3, dtype=dtype)

    for adjoint in (False, True):
        yield Sample("MatrixInverse", input=square(2), adjoint=adjoint)
        yield Sample("MatrixSolve", matrix=square(2), rhs=values(2, 3, 2), adjoint=adjoint)
        for lower, batch in (True, 2), (False, 7):
            system = {"rhs": values(batch, 3, 2), "lower": lower, "adjoint": adjoint}
            yield Sample("MatrixTriangularSolve", matrix=square(1), **system)
            yield Sample("BandedTriangularSolve", matrix=values(2, 3) / 4 + 2, **system)
    for rows, penalty in (4, 0.0), (2, 0.0), (4, 0.5), (2, 0.5):
        matrix, rhs = regular(2, rows, 3, dtype=dtype), values(2, rows, 2)
        yield Sample("MatrixSolveLs", matrix=matrix, rhs=rhs, l2_regularizer=penalty, **real_only)
    bands = values(2, 3, 4) + np.float32([[0], [5], [0]])
    yield Sample("TridiagonalSolve", diagonals=bands, rhs=values(2, 4, 2), **real_only)
    upper, main, lower = values(3, 2, 1, 4)
    yield Sample(
        "TridiagonalMatMul", superdiag=upper, maindiag=main, subdiag=lower, rhs=values(2, 4, 2)
    )
    yield Sample("MatrixDeterminant", input=square(2))
    yield Sample("LogMatrixDeterminant", input=-square(2), **real_only)
    yield Sample("MatrixSquareRoot", input=square(2), **real_only)


def decompositions(dtype):
    # Cholesky reads one triangle, but its gradient is shared between both.
    yield Sample("Cholesky", input=definite(2, 3, 3, dtype=dtype), smooth=False)
    for shape, full in ((2, 4, 3), False), ((2, 3), False), ((3, 3), True):
        yield Sample("Qr", input=regular(*shape, dtype=dtype), full_matrices=full)
    yield Sample("Lu", input=normal(2, 3, 3, dtype=dtype))
    yield Sample("Lu", input=normal(5, 8, 4, 4, dtype=dtype), tolerance=1e-4, about="all at once")
    a = normal(2, 3, 3, dtype=dtype)
    yield Sample(
        "SelfAdjointEigV2", input=a + a.mT.conj(), compute_v=False, unlike_tensorflow=UNSET
    )
    yield Sample(
        "Svd", input=normal(2, 4, 3, dtype=dtype), compute_uv=False, unlike_tensorflow=UNSET
    )


SAMPLES = (
    *DIAGONALS,
    *solvers("float32"),
    *solvers("complex64"),
    *decompositions("float32"),
    *decompositions("complex64"),
    Sample("MatrixInverse", input=normal(2, 0, 0), about="empty"),
    Sample("MatrixDeterminant", input=normal(2, 0, 0), about="empty"),
    Sample("MatrixLogarithm", input=regular(2, 3, 3, dtype="complex64")),
    Sample("MatrixLogarithm", input=np.complex64(DEFECTIVE), about="one lacks eigenvectors"),
    Sample("MatrixSquareRoot", input=np.float32(DEFECTIVE), about="one lacks eigenvectors"),
    Sample("TridiagonalSolve", diagonals=[[9.0], [2.0], [9.0]], rhs=[[1.0, 3.0]]),
    Sample(
        "TridiagonalSolve",
        diagonals=np.float32([np.ones((3, 2)), [[1, 1], [4, 4], [1, 1]]]),
        rhs=normal(2, 2, 1),
        unlike_tensorflow_gradient="it is NaN",
        about="one is singular",
    ),
    Sample("SelfAdjointEigV2", input=definite(2, 3, 3), unlike_tensorflow=SIGNS),
    Sample(
        "Eig", input=np.triu(regular(3, 3)), Tout="complex64", smooth=False, unlike_tensorflow=SIGNS
    ),
    *(
        Sample("Svd", input=normal(*shape), full_matrices=full, unlike_tensorflow=SIGNS)
        for shape in [(2, 4, 3), (2, 3)]
        for full in (False, True)
    ),
    Sample(
        "Cholesky",
        input=np.float32([np.eye(2), -np.eye(2)]),
        expect=[np.eye(2), [[np.nan, 0], [np.nan, np.nan]]],
        about="indefinite, for which TensorFlow leaves the upper triangle uninitialised",
        smooth=False,
    ),
    bad("MatrixInverse", input=np.ones((2, 2))),
    bad("MatrixInverse", input=normal(2, 3)),
    bad("MatrixSolve", matrix=regular(2, 2), rhs=normal(3, 1)),
    bad("MatrixSolve", matrix=np.ones((2, 2)), rhs=np.ones((2, 1))),
    bad("Lu", input=np.ones((2, 2))),
    bad("Cholesky", input=normal(3)),
)
