description: Ascend 910B1 (Atlas A2)
extends: _atlas_a2_fit
specified:
  cube_cores: 24
  vector_cores: 48
  clock_mhz: 1850
  l2_bytes: 201326592
  memory_bytes: 68719476736
