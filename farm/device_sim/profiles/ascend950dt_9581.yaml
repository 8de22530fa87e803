description: Ascend 950DT_9581
extends: _ascend950_fit
specified:
  cube_cores: 32
  vector_cores: 64
  clock_mhz: 1650
  memory_bytes: 154618822656
assumed:
  hbm_gb_per_s: 2300  # the most that published kernels reach; the 950PR is slower
