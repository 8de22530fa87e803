name: first
sweeps:
  - op: matmul
    shapes: [[1024, 4096, 4096]]
    dtypes: bfloat16
    tiles:
      m0: [64, 128, 256]
      n0: [128, 256]
      k0: 64
      k1: [128, 256]
