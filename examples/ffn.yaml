# Tunes the three tiles of ffn.py, each named by its parameter, one after another.
name: tensor_ffn
devices: [ascend910b3]
verify: all
sweeps:
  - op: ffn_op.py:ffn
    kernel: ffn.py:ffn
    shapes: [[512, 512, 1024]]  # tokens, width, hidden
    dtypes: float16
    search: each
    slots:
      widen:
        - [[128, 128], [64, 256], [128, 128]]
        - [[128, 128], [64, 256], [256, 256]]
      activate: [[4, 1024], [8, 1024], [12, 1024]]
      narrow:
        - [[64, 64], [64, 512], [128, 128]]
        - [[128, 128], [64, 256], [128, 128]]
