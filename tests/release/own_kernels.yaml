# Users' kernels in both languages, on their default devices: tiles, slots, params and an own op.
verify: none
sweeps:
  - {op: softmax, kernel: [tiled, "kernels/tensor_level.py:softmax"], shapes: [[100, 1000]], tiles: [[1, 1000], [4, 256], [4, 7]], params: {buffers: [1, 2]}}
  - {op: add, kernel: "kernels/tensor_level.py:make_add", shapes: [[64, 512]], dtypes: [fp32, fp16], params: {twice: [false, true], scale: [1.0, 0.5]}, sample: 3}
  - {op: add, kernel: ["kernels/pro.py:make_add", "kernels/tensor_level.py:make_add"], shapes: [[64, 256]], tiles: [[8, 256], [16, 128]], params: {cores: [2, 4]}}
  - op: "kernels/own_op.py:layer"
    kernel: "kernels/tensor_level.py:layer"
    shapes: [[128, 256, 128]]
    dtypes: fp16
    params: {slope: [0.1, 0.2]}
    slots:
      cube: [[[64, 64], [64, 128], [64, 64]], [[128, 128], [64, 64], [128, 128]]]
      line29: {i: [8, 16], j: 128}
  - op: "kernels/own_op.py:layer"
    kernel: "kernels/tensor_level.py:layer"
    shapes: {m: [64, 100], k: 128, n: 64}
    dtypes: fp16
    search: each
    slots:
      cube: [[[16, 16], [64, 128], [64, 64]]]
      line29: [[4, 64], [32, 64]]
