description: "Fitted to published board timings by benchmarks/silicon.py"
extends: "_atlas_a2"
fitted:
  hbm_gb_per_s: 1383
  hbm_write_cost: 1.346
  page_open_bytes: 44.32
  l2_bytes_per_cycle: 2173
  hit_latency_cycles: 31.05
  miss_latency_cycles: 358.4
  store_latency_cycles: 228.4
  line_cycles: 3.94
  ub_miss_line_cycles: 10.32
  l1_miss_line_cycles: 10.85
  in_flight_share: 0.6179
  shared_line_cycles: 0.858
  unaligned_burst_cycles: 29.65
  ub_load_bytes_per_cycle: 77.42
  l1_load_bytes_per_cycle: 78.69
  ub_store_bytes_per_cycle: 52.79
  l0c_store_bytes_per_cycle: 59.27
  issue_cycles: 20.02
  mmad_start_cycles: 50.02
  cube_launch_us: 5.608
  vector_launch_us: 1.2
  cube_cold_start_us: 1.142
  vector_cold_start_us: 1.017
  block_launch_us: 0.03593
