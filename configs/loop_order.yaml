# Does the loop order matter? a[i, j] = i + j, with each order on each storage layout.
# The fast order is the one whose inner loop runs along memory. Add cuda if you have a GPU.
devices: [cpu, ascend910b3]
verify: all
sweeps:
  - op: fill
    shapes: [[4096, 4096]]
    dtypes: int32
    loop_orders: [ij, ji]
    params: {layout: [ij, ji]}
