"""tf.linalg, einsum and tensordot against TensorFlow."""

import numpy as np
import pytest
from cases import parity_table

import headrace as tf


def values(tf):
    generator = np.random.default_rng(0)

    def normal(*shape):
        return tf.constant(generator.standard_normal(shape))

    def gradient(function, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    def traced(function, shape, x):
        return tf.function(function, [tf.TensorSpec(shape, x.dtype)], autograph=False)(x)

    def sizes(factors):
        """What of a decomposition does not depend on the signs of its vectors."""
        return [tf.abs(factor) for factor in factors]

    def weighted(factors):
        return sum(tf.reduce_sum(tf.sin(factor)) for factor in sizes(factors))

    a = normal(2, 3, 3)
    return {
        "np": np,
        "la": tf.linalg,
        "normal": normal,
        "gradient": gradient,
        "traced": traced,
        "sizes": sizes,
        "weighted": weighted,
        "a": a,
        "spd": tf.matmul(a, a, transpose_b=True) + tf.eye(3, dtype=tf.float64),
        "tall": normal(4, 3),
        "rhs": normal(2, 3, 2),
        "x": normal(3),
        "z": tf.complex(normal(2, 3, 3), a),
    }


test_products = parity_table(
    """
    tf.matmul(z, z, transpose_a=True, adjoint_b=True)
    tf.matmul(z[0], z[1], adjoint_a=True, transpose_b=True)
    tf.matmul(tall, a), tf.matmul([[1, 2]], [[3], [4]]), la.matvec(a, x)
    la.matvec(z, z[0, 0], adjoint_a=True)
    tf.matmul(np.int8([[100, 100]]), np.int8([[2], [3]]), output_type=tf.int32)
    tf.tensordot(a, rhs, [[0, 2], [0, 1]]), tf.tensordot(tall, x, 1), tf.tensordot(x, x, 0)
    tf.tensordot(a, a, 3)
    tf.tensordot(a, tall, (-1, 1)), tf.tensordot(a, a, tf.constant([[1], [2]])), la.cross(x, x * x)
    traced(lambda b: tf.tensordot(b, a, [[1], [1]]), [None, None, 2], rhs)
    tf.einsum("bij, bjk", a, rhs), tf.einsum("...ii", a), tf.einsum("ji", tall)
    tf.einsum("i,i,i", x, x, x)
    tf.einsum("ni,...ij,...jk,m->...nkm", tall, a, rhs, x), tf.einsum("i,j,k", x, x, x)
    tf.einsum("ab,bc,cd,d->a", tall, a[0], a[1], x, optimize="optimal")
    traced(lambda b: tf.einsum("...ij,...jk->...ik", a, b), None, rhs)
    traced(lambda b: tf.matmul(a, b), None, rhs)
    gradient(lambda b: tf.einsum("bij,bjk,i", b, b, x), a)
    tf.matmul(tall, tall)
    tf.matmul(a, a, transpose_a=True, adjoint_a=True)
    tf.tensordot(x, x, 2)
    tf.tensordot(tall, tall, 1)
    tf.tensordot(a, a, [[0, 1], [0]])
    tf.einsum("i1->i", tall)
    tf.einsum("ij,jk->ik", tall, tall)
    """,
    values,
)

test_structure = parity_table(
    """
    la.diag(x), la.diag(x, k=1, padding_value=9), la.diag(x[:0], k=1)
    la.diag([True], padding_value=False), la.trace(a)
    la.diag(tall, k=(-1, 2), num_rows=3), la.diag_part(tall, k=(-2, 1), align="LEFT_RIGHT")
    la.diag_part(a)
    la.set_diag(tall, x), la.band_part(tall, 1, 0), la.tensor_diag(x), la.tensor_diag_part(a[0])
    la.matrix_transpose(z), la.adjoint(z), traced(la.matrix_transpose, None, a)
    traced(la.trace, None, a)
    traced(lambda b: la.diag_part(b, k=tf.cast(b[0, 0] > 99, tf.int32) + 1), [4, 3], tall)
    la.matrix_transpose(x)
    la.diag_part(x)
    la.diag(tall, k=(1, 0))
    """,
    values,
)

test_norms = parity_table(
    """
    tf.norm(a), tf.norm(a, axis=1), tf.norm(x, 1), tf.norm(x, np.inf), tf.norm(a, 3, -1, True)
    tf.norm(z)
    [tf.norm(a, order, (0, -1)) for order in ("fro", 1, 2, np.inf)], tf.norm(a, 2, [1, 2], True)
    tf.norm(z, 1, 0), la.normalize(tall, axis=1), gradient(tf.norm, x), tf.norm(a[:1], axis=0)
    tf.norm(x, "fro")
    tf.norm(a, 3, (0, 1))
    tf.norm(a, axis=(0, 1, 2))
    """,
    values,
)

test_decompositions = parity_table(
    """
    tuple(la.qr(tall)), tuple(la.qr(tall, True)), tuple(la.lu(a)), tuple(la.slogdet(a)), la.det(z)
    la.logdet(spd)
    sizes(la.eigh(spd)), la.eigvalsh(z), sizes(la.eig(z)), la.eigvals(z)
    sizes(la.svd(tall)), sizes(la.svd(z, full_matrices=True)), la.svd(z, compute_uv=False)
    la.svd(tall * np.nan, compute_uv=False), la.diag_part(la.cholesky(-spd))
    gradient(lambda b: weighted(la.eigh(b)), spd), gradient(lambda b: weighted([la.eigvalsh(b)]), z)
    gradient(lambda b: weighted(la.svd(b)), tall)
    gradient(lambda b: weighted(la.svd(b, True)), tall)
    gradient(lambda b: weighted(la.svd(b)), z), gradient(lambda b: weighted(la.eig(b)), z)
    gradient(lambda b: weighted(la.eig(b)), a), gradient(lambda b: weighted([la.eigvals(b)]), a)
    la.matrix_rank(tall @ tf.transpose(tall)), la.matrix_rank(a, 0.5), la.pinv(tall)
    la.pinv(a * x * [1, 0, 1])
    la.eigh_tridiagonal(x, x[1:]), la.eigh_tridiagonal(x, x[1:], select="i", select_range=(1, 2))
    la.eigh_tridiagonal(x, x[1:], select="v", select_range=(0.0, 9.0))
    gradient(lambda b: la.qr(b, True)[0], tall)
    la.pinv(z)
    """,
    values,
)

test_systems = parity_table(
    """
    la.inv(a), la.solve(a, rhs, True), la.cholesky_solve(la.cholesky(spd), rhs)
    la.triangular_solve(a[0], rhs)
    la.lstsq(tall, tall * tall), la.lstsq(a[:, :2], rhs[:, :2], 0.1)
    la.lstsq(tall * [1, 0, 1], tall, fast=False)
    la.lu_solve(*la.lu(a), rhs), la.lu_matrix_inverse(*la.lu(a)), la.lu_reconstruct(*la.lu(a))
    la.expm(a), la.expm(a * [[[0.01]], [[9]]]), la.expm(z), la.sqrtm(spd), la.logm(z)
    gradient(la.expm, a * 4)
    traced(la.expm, [None, 3, 3], a * 4), la.expm(a * np.inf), la.expm(a[:0])
    la.tridiagonal_solve(a, rhs), la.tridiagonal_solve(a, rhs, "matrix")
    la.tridiagonal_solve(a[0], x)
    la.tridiagonal_solve((x[1:], x, x[:2]), tall, "sequence", transpose_rhs=True)
    la.tridiagonal_matmul(a, rhs), la.tridiagonal_matmul(a, rhs, "matrix")
    la.tridiagonal_solve(a * 0, rhs)
    la.solve(a[0], rhs)
    la.triangular_solve(a * 0, rhs)
    la.inv(tall)
    la.tridiagonal_solve(tall, x)
    """,
    values,
)


def test_einsum_multiplies_in_a_cheap_order():
    @tf.function(autograph=False)
    def chain(a, b, x):
        return tf.einsum("ij,jk,k->i", a, b, x)

    matrix = tf.TensorSpec([50, 50])
    graph = chain.get_concrete_function(matrix, matrix, tf.TensorSpec([50])).graph
    products = [op for op in graph.get_operations() if op.type == "Einsum"]
    assert [op.outputs[0].shape for op in products] == [[50], [50]]


def test_a_mismatched_product_suggests_the_transpose():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\(2, 3\).*transpose_b=True"):
        tf.matmul(tf.ones([2, 3]), tf.ones([4, 3]))
