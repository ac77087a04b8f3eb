"""tf.signal, tf.audio and tf.quantization, against TensorFlow and SciPy."""

import numpy as np
import pytest
import scipy.fft

import headrace
from parity import assert_close, assert_same_error, assert_same_result

rng = np.random.default_rng(0)
X = rng.standard_normal((2, 3, 22), np.float32)
Z = (X + 1j * X[::-1])[..., :9]

# Functions of one tensor, with their other arguments.
CALLS = [
    *((name, Z) for name in ("fft", "ifft", "fft2d", "ifft2d", "fft3d", "ifft3d", "irfft")),
    *((name, X) for name in ("rfft", "rfft2d", "rfft3d", "fftshift", "ifftshift")),
    ("rfft", X, [31]),
    ("rfft2d", X, [4, 24]),
    ("irfft", Z, [19]),
    ("irfft2d", Z),
    ("irfft3d", Z),
    ("fftshift", X, [-2]),
    ("frame", X, 5, 3),
    ("frame", X, 6, 4, True, 7),
    ("frame", X, 2, 2, True, 0, 1),
    ("overlap_and_add", X, 5),
    ("overlap_and_add", X, 22),
    ("overlap_and_add", X, 30),
    ("stft", X, 7, 3),
    ("stft", X, 8, 4, 16, None, True),
    ("inverse_stft", Z, 12, 5),
    ("inverse_stft", Z, 20, 5, 16, None),
    *(("dct", X, kind) for kind in (1, 2, 3, 4)),
    *(("idct", X, kind, None, -1, "ortho") for kind in (2, 3, 4)),
    ("mdct", X, 8),
    ("inverse_mdct", X),
    ("mfccs_from_log_mel_spectrograms", X),
]


def described(call):
    return str((call[0], *call[2:]))


@pytest.mark.parametrize("call", CALLS, ids=described)
def test_values_and_gradients(call):
    name, array, *arguments = call

    def program(tf):
        x = tf.constant(array)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = getattr(tf.signal, name)(x, *arguments)
            loss = tf.sqrt(tf.reduce_sum(tf.abs(y + 1) ** 2))
        # TensorFlow has no gradient for the real transforms of three axes.
        return y, None if name.endswith("rfft3d") else tf.convert_to_tensor(tape.gradient(loss, x))

    assert_same_result(program, 1e-4)


@pytest.mark.parametrize("call", CALLS, ids=described)
def test_traced(call):
    name, array, *arguments = call
    function = headrace.function(lambda x: getattr(headrace.signal, name)(x, *arguments))
    expected = function.python_function(array)
    static = function.get_concrete_function(headrace.TensorSpec(array.shape, array.dtype))
    assert static.output_shapes == expected.shape
    open_sizes = function.get_concrete_function(headrace.TensorSpec([None] * 3, array.dtype))
    assert_close(open_sizes(headrace.constant(array)), expected, 1e-4)


def test_a_spectrogram_of_open_length_has_static_bins():
    def program(tf):
        function = tf.function(lambda x: tf.signal.stft(x, 255, 128, pad_end=True))
        return function.get_concrete_function(tf.TensorSpec([4, None])).output_shapes

    assert_same_result(program)


def test_vectorized():
    assert_same_result(lambda tf: tf.vectorized_map(lambda x: tf.signal.ifft(tf.signal.rfft(x)), X))


def test_complex_results_of_a_loop_over_examples():
    assert_same_result(
        lambda tf: tf.vectorized_map(
            lambda x: tf.signal.rfft(x, [4]) * tf.linalg.eigvals(x[:1, :1]), X
        )
    )


def test_lengths_may_be_data():
    def program(tf):
        def there_and_back(x, length, step):
            window = tf.signal.inverse_stft_window_fn(step)
            return tf.signal.inverse_stft(
                tf.signal.stft(x, length, step), length, step, None, window
            )

        return tf.function(there_and_back)(X, tf.constant(10), tf.constant(3))

    assert_same_result(program)


@pytest.mark.parametrize("length", [1, 2, 7, 8])
def test_windows(length):
    assert_same_result(
        lambda tf: [
            tf.signal.hann_window(length),
            tf.signal.hann_window(length, False, tf.float64),
            tf.signal.hamming_window(length),
            tf.signal.kaiser_window(length, 5.0),
            tf.signal.kaiser_bessel_derived_window(2 * length),
            tf.signal.vorbis_window(length),
        ]
    )


def test_mel_matrix():
    assert_same_result(lambda tf: tf.signal.linear_to_mel_weight_matrix())
    arguments = 8, 33, 16000, 0.0, 8000.0
    assert_same_result(lambda tf: tf.signal.linear_to_mel_weight_matrix(*arguments, tf.float64))


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize("arguments", [(), ([5, 4], [2, 0], "ortho"), ([4], None, "forward")])
def test_transforms_over_any_axes(name, arguments):
    x = X if name == "rfft" else Z
    actual = getattr(headrace.signal, f"{name}nd")(x, *arguments)
    assert_close(actual, getattr(scipy.fft, f"{name}n")(x, *arguments), 1e-4)


@pytest.mark.parametrize(
    "program",
    [
        lambda tf: tf.signal.rfft(tf.constant([1, 2])),
        lambda tf: tf.signal.irfft(tf.constant(X)),
        lambda tf: tf.signal.rfft2d(X[0, 0]),
        lambda tf: tf.signal.frame(1.0, 2, 1),
        lambda tf: tf.signal.frame(X, [2], 1),
        lambda tf: tf.signal.overlap_and_add(X, 1.5),
        lambda tf: tf.signal.dct(X, 5),
        lambda tf: tf.signal.dct(X, axis=0),
        lambda tf: tf.signal.dct(X, 1, norm="ortho"),
        lambda tf: tf.signal.mdct(X, 6),
        lambda tf: tf.signal.hann_window(4, dtype=tf.int32),
        lambda tf: tf.signal.linear_to_mel_weight_matrix(upper_edge_hertz=5000.0),
    ],
)
def test_bad_input(program):
    assert_same_error(program)


def test_wav():
    def program(tf):
        data = tf.audio.encode_wav(X[0].T, 8000)
        return data, tf.audio.decode_wav(data, desired_channels=1, desired_samples=30)._asdict()

    assert_same_result(program)


def test_fake_quantization():
    low, high = [-1.1, -0.3, 0.1], [0.9, 2.0, 1.0]
    x = X[0].T
    assert_same_result(
        lambda tf: [
            tf.quantization.fake_quant_with_min_max_args(x, -1, 2),
            tf.quantization.fake_quant_with_min_max_args_gradient(x, x, -1, 2),
            tf.quantization.fake_quant_with_min_max_vars(x, -1.2, 1, 3, True),
            tf.quantization.fake_quant_with_min_max_vars_gradient(x, x, -1.2, 1)._asdict(),
            tf.quantization.fake_quant_with_min_max_vars_per_channel(x, low, high),
            tf.quantization.fake_quant_with_min_max_vars_per_channel_gradient(x, x, low, high),
        ]
    )
