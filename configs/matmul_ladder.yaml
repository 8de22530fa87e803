# From three plain loops to the library, on this machine's CPU. The kernels that take tiles try
# their automatic ones. Most of the time goes to `parallel` at 2048: minutes, on few cores.
devices: [cpu]
timeout: 900
sweeps:
  - op: matmul
    kernel: [parallel, transpose_b, blocked, simd, blas]
    shapes: [[1024, 1024, 1024], [2048, 2048, 2048]]
