description: Ascend 910B3 (Atlas A2)
extends: _atlas_a2_fit
specified:
  cube_cores: 20
  vector_cores: 40
  clock_mhz: 1800
  l2_bytes: 201326592
  memory_bytes: 68719476736
