description: Ascend 950PR (uncalibrated, with the 910B's timing constants)
extends: _atlas_a2
specified:
  architecture: 3510
  cube_cores: 28
  vector_cores: 56
  clock_mhz: 1650
  ub_bytes: 253952
  l0c_bytes: 262144
  bias_table_bytes: 4096
  l2_bytes: 134217728
  memory_bytes: 137438953472
  l0b_bytes_per_cycle: 256
  cube_float_macs_per_cycle: 256
assumed:
  time_error: 0.2
