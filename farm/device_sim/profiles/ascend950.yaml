description: Ascend 950PR_9579
extends: _ascend950_fit
specified:
  cube_cores: 28
  vector_cores: 56
  clock_mhz: 1650
  memory_bytes: 137438953472
