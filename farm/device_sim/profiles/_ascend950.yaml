# What the 950 chips share. _atlas_a2.yaml explains the constants, and _ascend950_fit.yaml has those
# that were fitted. The rest are the 910B's.
extends: _atlas_a2_fit
specified:
  architecture: 3510
  ub_bytes: 253952
  l0c_bytes: 262144
  bias_table_bytes: 4096
  l2_bytes: 134217728
  l0b_bytes_per_cycle: 256
  cube_float_macs_per_cycle: 256
assumed:
  ub_reserved_bytes: 0              # none is reported
  bank_conflict_cycles: 1           # its arithmetic works on registers
  refetch_share: 0                  # its misaligned loads are hardly slower
  block_launch_at_mhz: 1650
  memory_clock_mhz: 1650
  auto_tile_bytes_per_cycle: 110
  auto_tile_step_cycles: 420
  switched_links: 7                 # no timing of its links is published: these five are guesses
  link_gb_per_s: 46                 # two and a half times an A3's
  link_latency_us: 36.97
  link_peer_us: 2.316
  network_gb_per_s: 40

  # Where its fit starts. For the other constants, that is the 910B's fit.
  hbm_gb_per_s: 1600
  l2_bytes_per_cycle: 3000
  cube_launch_us: 2
  cube_cold_start_us: 0.6
  mixed_launch_us: 1
  library_start_us: 0.3
  cross_core_cycles: 200            # a cube core and its vector cores are wired to each other
  block_launch_us: 0.015
  l1_unaligned_bytes_per_cycle: 80
  l1_start_cycles: 60
  line_cycles: 2.3
  miss_line_cycles: 6
  converted_miss_line_cycles: 6
  shared_line_cycles: 0.2
  l2_request_cycles: 0.13
  l0c_store_bytes_per_cycle: 128
