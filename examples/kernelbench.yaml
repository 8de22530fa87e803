# Checks an answer against a Model in KernelBench's form, which brings its own inputs, and tunes it.
name: kernelbench
sweeps:
  - op: kernelbench_problem.py:Model
    kernel: kernelbench.py:ModelNew
    params: {BLOCK_M: 128, BLOCK_N: [64, 128], ROWS: 8}
