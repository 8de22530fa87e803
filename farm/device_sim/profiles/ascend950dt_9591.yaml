description: Ascend 950DT_9591
extends: _ascend950_fit
specified:
  cube_cores: 36
  vector_cores: 72
  clock_mhz: 1800
  memory_bytes: 154618822656
assumed:
  hbm_gb_per_s: 2300  # the most that published kernels reach; the 950PR is slower
