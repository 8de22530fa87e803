# Tunes the three tiles of expert_mlp.py.
name: expert_mlp
devices: [ascend910b3]
verify: 1
sweeps:
  - op: serving_ops.py:expert_mlp
    kernel: expert_mlp.py:experts
    shapes: [[96, 4, 1024, 704]]  # tokens, experts, width, hidden
    dtypes: bfloat16
    search: guided
    slots:
      widen: {m0: 64, k0: 128, k1: [256, 1024], n0: [64, 128, 256]}
      activate: [[1, 1024], [4, 1024], [8, 1024]]
      narrow: {m0: 64, k0: 128, k1: [256, 768], n0: [64, 128, 256]}
