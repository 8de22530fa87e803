description: "Fitted to published board timings by benchmarks/silicon.py"
extends: "_atlas_a2"
fitted:
  hbm_gb_per_s: 1400
  hbm_write_cost: 1.414
  page_open_bytes: 41
  l2_bytes_per_cycle: 2086
  miss_latency_cycles: 439.1
  store_latency_cycles: 174.8
  line_cycles: 3.381
  miss_line_cycles: 7.699
  converted_miss_line_cycles: 12.21
  in_flight_share: 0.6235
  shared_line_cycles: 0.2706
  unaligned_burst_cycles: 4.529
  ub_load_bytes_per_cycle: 78.88
  l1_load_bytes_per_cycle: 109.7
  ub_store_bytes_per_cycle: 53.47
  l0c_store_bytes_per_cycle: 79.96
  issue_cycles: 20.03
  mmad_start_cycles: 42.09
  cube_launch_us: 5.432
  vector_launch_us: 1.095
  cube_cold_start_us: 1.579
  vector_cold_start_us: 0.6745
  block_launch_us: 0.0382
