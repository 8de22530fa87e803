description: Ascend 950PR_9589
extends: _ascend950_fit
specified:
  cube_cores: 32
  vector_cores: 64
  clock_mhz: 1650
  memory_bytes: 137438953472
