description: "Fitted to published board timings by benchmarks/silicon.py"
extends: "_atlas_a2"
fitted:
  hbm_gb_per_s: 1409
  hbm_write_cost: 1.517
  page_open_bytes: 46.83
  l2_bytes_per_cycle: 2031
  miss_latency_cycles: 467.2
  store_latency_cycles: 193.9
  line_cycles: 3.111
  miss_line_cycles: 7.384
  converted_miss_line_cycles: 12.36
  in_flight_share: 0.6697
  shared_line_cycles: 0.4791
  unaligned_burst_cycles: 4.305
  ub_load_bytes_per_cycle: 79.12
  l1_load_bytes_per_cycle: 116.2
  ub_store_bytes_per_cycle: 52.85
  l0c_store_bytes_per_cycle: 68
  issue_cycles: 20.03
  mmad_start_cycles: 50.05
  cube_launch_us: 5.094
  vector_launch_us: 1.078
  cube_cold_start_us: 1.406
  vector_cold_start_us: 0.6758
  block_launch_us: 0.03842
