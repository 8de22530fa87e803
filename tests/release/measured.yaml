# A real device beside a simulated one: each kernel is swept only over the axes that it has.
devices: [cpu, ascend910b3]
sweeps:
  - {op: fill, shapes: [[64, 64]], loop_orders: [ij, ji], params: {layout: [ij, ji], buffers: [1, 2], repeats: 3}}
  - {op: add, shapes: [[64, 2048]], params: {cores: [1, 2], dispatch: [static, pypto]}, sample: 3}
  - {op: softmax, shapes: [[8, 64]], tiles: [[4, 64]], params: {axis: [0, 1], cache: warm}}
  - {op: matmul, kernel: [tiled, simd, parallel, transpose_b, blocked, blas], shapes: [[300, 600, 100]], loop_orders: [mnk, mkn], where: m0 > 64, sample: 3}
