# The double-buffered Pro add over tiles, with one slot and with two.
name: pro_add
devices: [ascend950]
verify: all
sweeps:
  - op: add
    kernel: pro_add.py:make_add
    shapes: [[2000, 1000]]
    dtypes: [float32, float16]
    tiles: {i: [4, 8, 16], j: [256, 512]}
    params: {buffers: [1, 2]}
