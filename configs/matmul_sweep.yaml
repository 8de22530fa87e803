# Time two grids of matmul configurations, and search the whole space of some skinny products. Then
# check each problem's fastest until ten have passed.
name: matmul_sweep
devices: [ascend910b3]
verify: 10
sweeps:
  - op: matmul
    name: tiles
    shapes: [[1024, 1024, 1024], [1000, 1531, 577]]
    dtypes: float16
    tiles: {m0: [64, 128, 256], k0: [32, 64, 128], k1: [128, 256, 512], n0: [64, 128, 256]}
    where: m0 * n0 >= 8192
    params: {swizzle: [1, 3]}
  - op: matmul
    name: orders
    shapes: [[2048, 1024, 2048]]
    dtypes: float16
    tiles: [[[128, 128], [64, 256], [256, 256]]]
    loop_orders: [mnk, nmk, mkn, nkm, kmn, knm]
  - op: matmul
    name: skinny
    shapes: {m: [16, 128], k: 6144, n: 256}
    dtypes: [float16, int8]
    params: {b_trans: true}
    search: guided
