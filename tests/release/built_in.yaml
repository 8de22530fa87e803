# Every built-in op and param, with ragged shapes, refused tiles, `where` and `sample`.
devices: [ascend910b3, ascend950]
verify: none
seed: 7
sweeps:
  - {op: add, shapes: [[1000], [33, 700]], dtypes: [fp32, bf16], sample: 2}
  - {op: mul, shapes: [[5, 6, 7, 300]], tiles: [[2, 3, 7, 128]], loop_orders: [ijkl, lkji]}
  - {op: maximum, shapes: [[300, 500]], tiles: [[16, 64], [300, 500], [4, 7], [8]], params: {layout: [ij, ji]}}
  - {op: relu, shapes: [[2048, 512]], tiles: [[8, 512]], params: {dispatch: [static, pypto, blocks], cache: [cold, warm]}}
  - {op: gelu, shapes: [[257, 1000]], dtypes: fp16, params: {cores: [3, all, 999], buffers: [1, 3]}, sample: 4}
  - {op: sigmoid, shapes: {i: [64, 100], j: 256}, tiles: {i: {from: 2, to: 32, times: 4}, j: 256}, where: i * 8 <= shape_i}
  - {op: silu, shapes: [[64, 4096]], params: {inputs: [normal, large]}, sample: 1}
  - {op: cast, shapes: [[100, 100]], dtypes: [fp32, fp16], params: {out_dtype: [auto, bf16, fp32]}, sample: 1}
  - {op: softmax, shapes: [[37, 9000]], dtypes: [fp32, fp16], tiles: [[1, 9000], [2, 1024]], loop_orders: [ij, ji], params: {axis: [0, 1]}}
  - {op: reduce_sum, shapes: [[70001], [9, 40, 300]], params: {axis: [0, -1]}, sample: 2}
  - {op: reduce_max, shapes: [[300, 3000]], dtypes: bf16, tiles: [[8, 512]], loop_orders: [ij, ji]}
  - {op: rms_norm, shapes: [[100, 5120]], dtypes: [fp32, bf16], tiles: [[1, 5120], [2, 1024]]}
  - {op: layer_norm, shapes: [[3, 20, 777]], dtypes: fp16, sample: 3}
  - {op: transpose, shapes: [[300, 500], [3, 64, 65]], dtypes: [fp16, int64], sample: 1}
  - {op: fill, shapes: [[200, 300]], loop_orders: [ij, ji], params: {layout: [ij, ji]}}
  - {op: fill, shapes: [[200, 300]], tiles: [[16, 64]]}
  - {op: matmul, shapes: [[1000, 2000, 700], [3, 50, 300, 70]], dtypes: [fp16, int8], sample: 3}
  - op: matmul
    shapes: [[1024, 1024, 1024]]
    dtypes: bf16
    tiles: {m0: [64, 128], m1: 128, k0: 64, k1: [128, 256], k1b: 256, n0: [128, 256, 512]}
    loop_orders: [mnk, nmk, mkn, nkm, kmn, knm]
    params: {swizzle: [1, 3], split_k: [1, 2], core_grid: [none, 4x4], buffers: [auto, 1]}
    sample: 20
  - op: matmul
    shapes: [[200, 900, 300]]
    dtypes: fp16
    tiles: [[[64, 64], [64, 128], [128, 128]]]
    params: {a_trans: [false, true], b_trans: [false, true], b_format: [nd, nz], bias: true, out_dtype: [auto, fp32]}
  - {op: matmul, shapes: [[4096, 8192, 4096]], dtypes: fp16, tiles: [[[128, 128], [64, 256], [256, 256]]], params: {cache: [cold, warm], swizzle: [1, 4]}}
  - {op: attention, shapes: [[1, 4, 300, 500, 64]], dtypes: fp16, loop_orders: [hq, qh], params: {causal: [false, true]}, sample: 3}
  - {op: qr, shapes: [[40, 30], [2, 0, 3]], dtypes: [fp32, complex64], params: {buffers: [1, 2]}, where: buffers = 2}
  - {op: qr, kernel: [aicpu, blocked], shapes: [[96, 64], [3, 50, 70], [8, 8]], params: {some: [true, false]}, where: panel >= 16, sample: 2}
  - {op: qr, kernel: blocked, shapes: [[32, 32]], dtypes: [fp32, fp16], tiles: [[8, 16, 16], [8, 7, 16]]}
