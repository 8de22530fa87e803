# The Pro flash attention over its tile of scores and its blocks.
name: pro_attention
devices: [ascend950]
verify: 1
sweeps:
  - op: attention
    kernel: pro_attention.py:make_attention
    shapes: [[1, 8, 512, 512, 128]]
    dtypes: float16
    search: guided
    slots:
      block: {i: [32, 64, 128], j: [128, 256]}
    params: {cores: [16, 28]}
