description: "Fitted to published board timings by benchmarks/silicon.py"
extends: "_atlas_a2"
fitted:
  hbm_gb_per_s: 1389
  hbm_write_cost: 1.31
  page_open_bytes: 75.91
  l2_bytes_per_cycle: 2047
  miss_latency_cycles: 468.1
  store_latency_cycles: 213.7
  line_cycles: 4.545
  ub_miss_line_cycles: 6.921
  l1_miss_line_cycles: 10.18
  in_flight_share: 0.6186
  shared_line_cycles: 0.319
  unaligned_burst_cycles: 28.88
  ub_load_bytes_per_cycle: 79.64
  l1_load_bytes_per_cycle: 76.43
  ub_store_bytes_per_cycle: 52.97
  l0c_store_bytes_per_cycle: 77
  issue_cycles: 19.95
  mmad_start_cycles: 54
  cube_launch_us: 5.724
  vector_launch_us: 1.074
  cube_cold_start_us: 1.142
  vector_cold_start_us: 1.18
  block_launch_us: 0.03891
