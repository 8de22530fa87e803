# QR on the AI CPU against the blocked kernel. aicpu takes no tile, so it runs once per problem.
name: qr_sweep
devices: [ascend910b3]
verify: 3
sweeps:
  - op: qr
    name: tiles
    kernel: [aicpu, blocked]
    shapes: [[512, 512], [2000, 100], [100, 700], [4, 10, 64, 48]]
    tiles: {panel: [8, 16, 32], i: [64, 128], j: [16, 32, 64]}
  - op: qr
    name: hard_inputs
    kernel: [aicpu, blocked]
    shapes: [[130, 70]]
    tiles: auto
    params: {some: false, inputs: [rank_deficient, zero, scaled]}
  - op: qr
    name: dtypes
    shapes: [[96, 64], [5, 0]]
    dtypes: [float16, float32, float64, complex64, complex128]
