# Written by benchmarks/silicon.py, from rows whose source was left out of the fit.
910B attention static: {rows: 76, error: 0.21}
910B elementwise pypto: {rows: 14, error: 0.05}
910B elementwise static: {rows: 99, error: 0.10}
910B grouped static: {rows: 41, error: 0.27, in_sweep: 0.06}
910B matmul pypto: {rows: 2, error: 0.17}
910B matmul static: {rows: 181, error: 0.17, in_sweep: 0.08}
910B other triton: {rows: 87, error: 0.15, in_sweep: 0.05}
910B quantised static: {rows: 68, error: 0.19}
910B reducing static: {rows: 55, error: 0.22}
910B transpose static: {rows: 4, error: 0.51}
950 attention static: {rows: 28, error: 0.19}
950 elementwise static: {rows: 65, error: 0.13}
950 grouped static: {rows: 14, error: 0.22}
950 matmul static: {rows: 20, error: 0.04}
950 quantised static: {rows: 28, error: 0.15}
950 reducing static: {rows: 64, error: 0.18}
