# Tunes the three tiles of ffn.py, each named by its parameter, in a fifth of their combinations.
name: tensor_ffn
devices: [ascend910b3]
verify: all
sweeps:
  - op: ffn_op.py:ffn
    kernel: ffn.py:ffn
    shapes: [[512, 512, 1024]]  # tokens, width, hidden
    dtypes: float16
    search: guided
    slots:
      widen: {m0: [64, 128], k0: 64, k1: 256, n0: [64, 128, 256]}
      activate: [[4, 1024], [8, 1024], [12, 1024]]
      narrow: {m0: [64, 128], k0: 64, k1: [256, 512], n0: 128}
