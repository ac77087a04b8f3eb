"""tf.sysconfig: what this installation was built with."""

from __future__ import annotations

__all__ = ["get_build_info"]


def get_build_info() -> dict[str, bool]:
    """Which accelerator libraries are built in. None is, since nothing is compiled ahead."""
    return dict.fromkeys(("is_cuda_build", "is_rocm_build", "is_tensorrt_build"), False)
