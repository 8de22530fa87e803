description: Ascend 910_9362 (Atlas A3)
extends: ascend910_9372
specified:
  clock_mhz: 1500
  l2_bytes: 176160768
