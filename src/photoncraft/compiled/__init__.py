"""What the CPU kernels share: compiling with numba, vectors and threads."""
