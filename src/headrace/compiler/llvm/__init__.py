"""The CPU back end: LLVM IR for kernels and regions, the JIT, and the thread pool."""
