"""What scheduling needs to know of the processor."""

from __future__ import annotations

from typing import NamedTuple


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    threads: int = 1

    @property
    def vector_bytes(self) -> int:
        return 64 if "+avx512f" in self.features else 32 if "+avx" in self.features else 16

    @property
    def registers(self) -> int:
        return 32 if self.vector_bytes == 64 or not self.triple.startswith("x86") else 16
