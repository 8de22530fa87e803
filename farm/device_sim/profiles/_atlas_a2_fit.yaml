description: "Fitted to published board timings by benchmarks/silicon.py"
extends: "_atlas_a2"
fitted:
  hbm_gb_per_s: 1408
  hbm_write_cost: 1.488
  page_open_bytes: 53.18
  l2_bytes_per_cycle: 2018
  miss_latency_cycles: 465.7
  store_latency_cycles: 188.9
  line_cycles: 3.292
  miss_line_cycles: 7.255
  converted_miss_line_cycles: 11.93
  in_flight_share: 0.6977
  shared_line_cycles: 0.4231
  unaligned_burst_cycles: 4.317
  ub_load_bytes_per_cycle: 79.17
  l1_load_bytes_per_cycle: 112.8
  ub_store_bytes_per_cycle: 52.85
  l0c_store_bytes_per_cycle: 70.14
  issue_cycles: 20.03
  mmad_start_cycles: 48.33
  cube_launch_us: 5.235
  vector_launch_us: 1.079
  cube_cold_start_us: 1.358
  vector_cold_start_us: 0.6761
  block_launch_us: 0.03854
