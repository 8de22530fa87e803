# Tunes softmax.py as it stands: each tile replaces the one that its kernel sets.
name: tensor_softmax
devices: [ascend910b3]
verify: all
sweeps:
  - op: softmax
    kernel: softmax.py:softmax
    shapes: [[4096, 1024]]
    tiles: {i: [4, 8, 16], j: [256, 1024]}
