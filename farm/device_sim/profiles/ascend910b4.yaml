description: Ascend 910B4 (Atlas A2)
extends: _atlas_a2_fit
specified:
  cube_cores: 20
  vector_cores: 40
  clock_mhz: 1500
  l2_bytes: 100663296
  memory_bytes: 34359738368
assumed:
  hbm_gb_per_s: 800  # the 32 GB card; some boards sold as 910B4 reach 1200
