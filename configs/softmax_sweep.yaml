# Softmax over tiles, loop orders and buffering. Every legal trial is checked.
name: softmax_sweep
devices: [ascend910b3]
verify: all
sweeps:
  - op: softmax
    name: quickstart
    shapes: [[8, 256]]
    tiles: {i: [1, 2, 4, 8], j: [64, 128, 256]}
    loop_orders: [ij, ji]
    params: {buffers: [1, 2]}
    rtol: 1e-4
    atol: 1e-5
  - op: softmax
    name: rows
    shapes: [[128, 512], [333, 1001], [1024, 1024]]
    dtypes: [float32, float16]
    tiles: {i: {from: 1, to: 32, times: 2}, j: [256, 512, 1024]}
    loop_orders: [ij, ji]
    params: {buffers: [1, 2]}
  - op: softmax
    name: large
    shapes: [[4096, 1024]]
    dtypes: [float32, bfloat16]
    tiles: {i: {from: 2, to: 32, times: 2}, j: [512, 1024]}
    loop_orders: [ij, ji]
    params: {buffers: [1, 2]}
