description: Ascend 910_9363 (Atlas A3)
extends: ascend910_9372
specified:
  clock_mhz: 1500
  l2_bytes: 176160768
  memory_bytes: 34359738368
assumed:
  hbm_gb_per_s: 1200  # as reported of a 910B4 with this much L2
