# The two comparisons of PyPTO's tiling tutorial. In each, the smaller tile is the slower.
name: pypto_tiling
devices: [ascend910b3]
verify: all
sweeps:
  - op: add
    name: vector
    shapes: [[4, 32, 64, 256]]
    tiles: [[1, 2, 4, 128], [2, 4, 8, 256]]
    params: {dispatch: pypto}
  - op: matmul
    name: cube
    shapes: [[4, 64, 512, 128]]
    tiles:
      - [[32, 32], [32, 32], [32, 32]]
      - [[64, 64], [128, 128], [128, 128]]
    params: {b_trans: true, dispatch: pypto}
