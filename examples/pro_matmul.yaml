# The Pro matmul over the size of its accumulator and the depth of its L1 panels.
name: pro_matmul
devices: [ascend950]
verify: all
sweeps:
  - op: matmul
    kernel: pro_matmul.py:make_matmul
    shapes: [[1024, 1024, 1024]]
    dtypes: [float16]
    tiles:
      - [[64, 64], [64, 256], [64, 64]]
      - [[128, 128], [64, 64], [128, 128]]
      - [[128, 128], [128, 256], [128, 128]]
      - [[128, 128], [64, 256], [256, 256]]
      - [[256, 256], [64, 256], [128, 128]]
