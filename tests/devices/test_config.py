"""tf.config. What can be set only at the start of a process is tested in a new one."""

import subprocess
import sys

import numpy as np
import pytest

import headrace
from parity import assert_same, assert_same_result

FIRST_CALLS = """
config, seen = tf.config, []
(cpu,), setting = config.list_physical_devices(), config.LogicalDeviceConfiguration

def note(action, *arguments):
    try:
        seen.append(action(*arguments))
    except Exception as error:
        seen.append(type(error).__name__)

note(config.get_logical_device_configuration, cpu)
note(config.set_logical_device_configuration, cpu, [setting(memory_limit=100)])
note(config.set_logical_device_configuration, "cpu", [setting()])
note(config.set_logical_device_configuration, cpu, [setting()] * 3)
note(config.experimental.set_virtual_device_configuration, cpu, [setting()] * 2)
note(config.set_visible_devices, [], "GPU")
note(config.set_visible_devices, [])
note(config.get_visible_devices)
note(config.set_visible_devices, cpu)
note(config.get_visible_devices)
note(config.threading.get_intra_op_parallelism_threads)
note(config.threading.set_intra_op_parallelism_threads, -1)
note(config.threading.set_intra_op_parallelism_threads, 3)
note(config.threading.set_inter_op_parallelism_threads, 1)
note(config.list_logical_devices)
tf.function(lambda x: tf.matmul(x, x))(tf.ones([256, 256]))
note(config.set_logical_device_configuration, cpu, [setting()] * 2)
note(config.set_logical_device_configuration, cpu, [setting()] * 3)
note(config.get_logical_device_configuration, cpu)
note(config.threading.set_intra_op_parallelism_threads, 3)
note(config.threading.set_intra_op_parallelism_threads, 2)
note(config.threading.set_inter_op_parallelism_threads, 2)
note(config.threading.get_intra_op_parallelism_threads)
note(config.threading.get_inter_op_parallelism_threads)
print(seen)
"""


def printed(script):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_settings_that_come_first(reference):
    ours, theirs = (
        printed(f"import {module} as tf{FIRST_CALLS}") for module in ("headrace", "tensorflow")
    )
    assert ours == theirs


@pytest.mark.parametrize("count", [1, 5])
def test_the_pool_has_the_threads_that_were_asked_for(count):
    script = f"""
import os, headrace as tf
tf.config.threading.set_intra_op_parallelism_threads({count})
before = len(os.listdir("/proc/self/task"))
tf.function(tf.exp)(tf.ones([1 << 20]))
print(len(os.listdir("/proc/self/task")) - before)
"""
    assert int(printed(script)) == count - 1


@pytest.mark.parametrize(
    "program",
    [
        lambda config, cpu: config.get_soft_device_placement(),
        lambda config, cpu: config.set_visible_devices(["cpu"]),
        lambda config, cpu: config.experimental.get_device_details(cpu),
        lambda config, cpu: config.experimental.get_device_details("cpu"),
        lambda config, cpu: config.experimental.get_memory_growth(cpu),
        lambda config, cpu: config.experimental.set_memory_growth(cpu, True),
        lambda config, cpu: config.experimental.get_memory_info("GPU:0"),
        lambda config, cpu: config.experimental.get_memory_info("CPU"),
        lambda config, cpu: config.experimental.reset_memory_stats("nonsense"),
        lambda config, cpu: config.experimental.set_device_policy("nonsense"),
        lambda config, cpu: config.experimental.list_logical_devices("CPU"),
        lambda config, cpu: config.experimental.disable_mlir_bridge(),
    ],
)
def test_queries(logical_cpus, program):
    assert_same(lambda tf: program(tf.config, tf.config.list_physical_devices("CPU")[0]))


@pytest.mark.parametrize(
    ("module", "getter", "setter", "values"),
    [
        ("optimizer", "get_jit", "set_jit", [True, "autoclustering", "other"]),
        (
            "optimizer",
            "get_experimental_options",
            "set_experimental_options",
            [{"disable_model_pruning": True, "unknown": 1}],
        ),
        ("experimental", "get_device_policy", "set_device_policy", ["warn", "explicit", None]),
        (
            "experimental",
            "tensor_float_32_execution_enabled",
            "enable_tensor_float_32_execution",
            [False],
        ),
    ],
)
def test_settings_read_back(module, getter, setter, values):
    def program(tf):
        get, put = (getattr(getattr(tf.config, module), name) for name in (getter, setter))
        first = get()
        return first, [put(value) or get() for value in [*values, first]]

    assert_same_result(program)


def test_options_that_would_change_results_are_refused():
    with pytest.raises(NotImplementedError, match="debug_stripper"):
        headrace.config.optimizer.set_experimental_options({"debug_stripper": True})


def test_memory_info_follows_a_large_tensor():
    config, size = headrace.config.experimental, 1 << 27
    config.reset_memory_stats("CPU:0")
    before = config.get_memory_usage("CPU:0")
    tensor = headrace.constant(np.broadcast_to(np.uint8(1), [size]))
    assert config.get_memory_info("CPU:0")["current"] > before + size // 2
    del tensor
    assert config.get_memory_info("CPU:0")["peak"] > before + size // 2
    config.reset_memory_stats("CPU:0")
    assert config.get_memory_info("CPU:0")["peak"] < before + size // 2


def test_the_device_spec_of_tensorflow_1_can_change():
    def program(tf):
        spec = tf.compat.v1.DeviceSpec(job="ps")
        spec.task, spec.device_type = "2", "GPU"
        spec.merge_from(tf.DeviceSpec(device_index=1))
        return spec.to_string(), spec.parse_from_string("cpu:3") is spec, spec.to_string()

    assert_same_result(program)
