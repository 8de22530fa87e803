description: Ascend 950PR_9599
extends: _ascend950_fit
specified:
  cube_cores: 36
  vector_cores: 72
  clock_mhz: 1800
  memory_bytes: 137438953472
