# Tunes the three tiles of paged_decoding.py. Its kernel updates both caches in place.
name: paged_decoding
devices: [ascend910b3]
verify: 1
sweeps:
  - op: serving_ops.py:paged_decoding
    kernel: paged_decoding.py:decode
    shapes: [[4, 32, 8, 1024, 128]]  # requests, heads, KV heads, context, head size
    dtypes: bfloat16
    search: guided
    slots:
      score: {m0: 16, k0: 128, n0: 128, n1: [128, 256, 512, 1024]}
      weigh: [[1, 1024], [2, 1024], [4, 1024]]
      mix: {m0: 16, k0: 128, k1: [128, 256, 512], n0: [64, 128]}
