# The Pro softmax over rows per tile and blocks. Its per-row tile needs a multiple of 8 rows.
name: pro_softmax
devices: [ascend950]
verify: all
sweeps:
  - op: softmax
    kernel: pro_softmax.py:make_softmax
    shapes: [[4096, 500]]
    tiles: {i: [8, 16, 24], j: [512]}
    params: {cores: [28, 56]}
