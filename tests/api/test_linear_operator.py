"""Each linear operator against NumPy on its dense matrix, and against TensorFlow's."""

import numpy as np
import pytest
from cases import parity_table

import headrace as tf
from parity import assert_same

OPERATORS = """
    FullMatrix(square)
    FullMatrix(normal(2, 3, 4))
    LowerTriangular(square)
    Diag(vector)
    ScaledIdentity(3, normal(2))
    Identity(3, [2], square.dtype)
    Zeros(3, 4, [2], square.dtype, is_square=False, is_self_adjoint=False)
    Householder(vector)
    Permutation([[2, 0, 1], [0, 2, 1]], square.dtype)
    Toeplitz(vector, vector * [1, 2, 3])
    Tridiag(square)
    Circulant(normal(2, 2), square.dtype)
    Circulant2D(normal(3, 2, 2), square.dtype)
    Circulant3D(normal(2, 1, 2), square.dtype)
    Tridiag([vector, vector + 4, vector], "sequence")
    Adjoint(LowerTriangular(square))
    Inversion(FullMatrix(square))
    Composition([Diag(vector), FullMatrix(square[0]), LowerTriangular(square)])
    Kronecker([FullMatrix(square), Diag(normal(2)), FullMatrix(normal(2, 2))])
    Kronecker([FullMatrix(normal(2, 3)), FullMatrix(normal(2, 4, 2))])
    LowRankUpdate(Diag(vector), normal(3, 2))
    LowRankUpdate(FullMatrix(square), normal(3, 2), normal(2, 2), normal(3, 2))
    BlockDiag([FullMatrix(square), Diag(normal(2))])
    BlockLowerTriangular([[Diag(normal(2))], [FullMatrix(normal(2, 3, 2)), FullMatrix(square[0])]])
"""
each_operator = pytest.mark.parametrize("source", OPERATORS.split("\n    ")[1:], ids=str.strip)


def values(tf, dtype="float64"):
    generator = np.random.default_rng(0)

    def normal(*shape):
        real, imaginary = generator.standard_normal((2, *shape))
        return tf.constant(real if dtype == "float64" else real + 1j * imaginary)

    prefix = "LinearOperator"
    kinds = {name: getattr(tf.linalg, name) for name in dir(tf.linalg) if name.startswith(prefix)}
    return {name.removeprefix(prefix): kind for name, kind in kinds.items()} | {
        "normal": normal,
        "square": normal(2, 3, 3) + 3 * np.eye(3),
        "vector": normal(2, 3),
        "definite": {"is_self_adjoint": True, "is_positive_definite": True},
    }


@each_operator
def test_matrix_and_hints_match_tensorflow(source):
    def program(tf):
        op = eval(source, values(tf))
        hints = op.is_non_singular, op.is_self_adjoint, op.is_positive_definite, op.is_square
        return op.to_dense(), op.shape, op.shape_tensor(), op.name, hints

    assert_same(program)


@each_operator
def test_methods_agree_with_the_dense_matrix(source):
    scope = values(tf, "complex128")
    op, normal = eval(source, scope), scope["normal"]
    dense = op.to_dense().numpy()
    adjoint, (rows, columns) = dense.mT.conj(), dense.shape[-2:]
    x, y = normal(5, 1, columns, 2).numpy(), normal(2, rows).numpy()
    checks = [
        (op @ x, dense @ x),
        (op.matmul(y, adjoint=True, adjoint_arg=True), adjoint @ y.mT.conj()),
        (op.matvec(x[..., 0]), (dense @ x)[..., 0]),
        (op.H.matmul(op).to_dense(), adjoint @ dense),
        (op.diag_part(), np.linalg.diagonal(dense)),
        (op.trace(), np.linalg.trace(dense)),
    ]
    if rows == columns:
        checks += [
            (op.solve(x), np.linalg.solve(dense, x)),
            (op.solve(y, adjoint=True, adjoint_arg=True), np.linalg.solve(adjoint, y.mT.conj())),
            (op.inverse().to_dense(), np.linalg.inv(dense)),
            (op.determinant(), np.linalg.det(dense)),
            (op.log_abs_determinant(), np.linalg.slogdet(dense)[1] + 0j),
            (op.cond(), np.linalg.cond(dense)),
        ]
    for actual, expected in checks:
        np.testing.assert_allclose(actual.numpy(), expected, 1e-9, 1e-9, strict=True)


@each_operator
def test_passes_through_a_function(source):
    op = eval(source, values(tf))
    result = tf.function(lambda x: x.H.matmul(x), autograph=False)(op)
    dense = op.to_dense().numpy()
    np.testing.assert_allclose(result.to_dense(), dense.mT @ dense, 1e-9, 1e-9)


def test_works_with_open_sizes():
    scope = values(tf)

    @tf.function(input_signature=[tf.TensorSpec([None, None, None], tf.float64)], autograph=False)
    def function(matrix):
        full = scope["FullMatrix"](matrix, is_square=True)
        op = scope["Kronecker"]([full, scope["BlockDiag"]([full, full.inverse()])])
        return op.solve(op.to_dense()), op.shape_tensor()

    identity, shape = function(scope["square"])
    np.testing.assert_allclose(identity, [np.eye(18)] * 2, atol=1e-9)
    assert shape.numpy().tolist() == [2, 18, 18]


def test_variables_are_read_at_each_use():
    diagonal = tf.Variable([1.0, 2.0])
    op = tf.linalg.LinearOperatorBlockDiag([tf.linalg.LinearOperatorDiag(diagonal)])
    diagonal.assign([2.0, 4.0])
    with tf.GradientTape() as tape:
        determinant = tf.function(lambda x: x.determinant(), autograph=False)(op)
    assert tape.gradient(determinant, op.trainable_variables)[0].numpy().tolist() == [4, 2]


def test_a_subclass_needs_only_a_shape_and_a_product():
    class Doubling(tf.linalg.LinearOperator):
        def _shape(self):
            return tf.TensorShape([2, 2])

        def _matmul(self, x, adjoint=False, adjoint_arg=False):
            return 2 * x

    op = Doubling(tf.float32)
    assert (op.solvevec([2.0, 6.0]).numpy().tolist(), float(op.determinant())) == ([1, 3], 4)


test_structure_and_errors = parity_table(
    """
    (Diag(vector) @ Diag(vector)).diag, Diag(vector).solve(LowerTriangular(square)).tril
    Kronecker([Diag(vector**2, **definite)] * 2).cholesky().to_dense()
    FullMatrix(square @ tf.linalg.adjoint(square), **definite).cholesky().to_dense()
    BlockDiag([Diag(vector), Diag(vector[0])]).eigvals(), Diag(vector).add_to_tensor(square)
    BlockDiag([Diag(vector), FullMatrix(square)]).matvec([vector, vector])
    BlockDiag([Diag(vector), FullMatrix(square)]).solve([square, square], adjoint=True)
    tf.matmul(Diag(vector), square, adjoint_b=True), tf.linalg.solve(Diag(vector), square)
    tf.linalg.trace(Diag(vector)), tf.linalg.inv(Diag(vector)).diag, tf.linalg.det(Diag(vector))
    int(Diag(vector).domain_dimension), Diag(vector).tensor_rank_tensor(), Diag(vector).batch_shape
    Diag(vector**2).assert_positive_definite(), FullMatrix(square).assert_non_singular()
    Diag(vector).assert_positive_definite()
    FullMatrix(square).assert_self_adjoint()
    FullMatrix(square * [1, 1, 0]).assert_non_singular()
    FullMatrix(square).cholesky()
    FullMatrix(vector).solve(vector)
    FullMatrix(vector).matmul(vector)
    FullMatrix(square).matvec(tf.ones(3))
    FullMatrix([[1]])
    Diag(vector, is_self_adjoint=False)
    Identity(-1)
    Permutation([0, 0])
    """,
    values,
)
