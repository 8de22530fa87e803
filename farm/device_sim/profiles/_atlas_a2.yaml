# What the 910B chips share. Cycles and rates are those of one core, unless they say otherwise.
specified:  # from the vendor's platform files and instruction tables
  architecture: 2201                # the vendor's number for the generation; a 950 is 3510
  ub_bytes: 196608
  l1_bytes: 524288
  l0a_bytes: 65536
  l0b_bytes: 65536
  l0c_bytes: 131072
  bias_table_bytes: 1024
  line_bytes: 512                   # what a copy asks L2 for at a time
  l2_sector_bytes: 128              # the least that L2 reads or writes
  l0a_bytes_per_cycle: 256          # from L1
  l0b_bytes_per_cycle: 128
  cube_half_macs_per_cycle: 4096
  cube_float_macs_per_cycle: 1024
  cube_int8_macs_per_cycle: 8192
  cube_overlap_fractals: 10         # products into a smaller accumulator cannot overlap
  repeat_bytes: 256                 # what the vector unit takes at a time
  max_repeats: 255                  # past these three limits an instruction is split
  max_bursts: 4095
  max_mmad_extent: 4095
  ub_bank_cycle_bytes: 512          # addresses this far apart are in one bank group
  vector_repeat_cycles: 1           # for a repeat of a simple function, such as add or copy
  vector_exp_cycles: 2              # for a repeat of 64 elements; also log, square root and reciprocal
  vector_lane_bytes: 4              # in those functions, a narrower element costs as much as this
  broadcast_rows_per_repeat: 8      # when each row's one value is spread over a block
  vector_divide_cycles: 4           # for a repeat
  vector_reduce_cycles: 7           # to reduce a repeat to one number
fitted:  # to a 910B's all-reduces, by benchmarks/communication.py
  link_gb_per_s: 18.32              # of one link between cards, in each direction
  link_latency_us: 36.97            # for a round, in which each card sends to all its peers
  link_peer_us: 2.316               # added to a round for each peer
assumed:  # from the vendor's cost models and single-core curves, or our own choice
  # With some toolchains a kernel that used 188.8 KiB of UB gave NaN, and one with 183.3 KiB did not.
  ub_reserved_bytes: 8192           # at UB's top
  # L2 and HBM are no slower beside slower cores. So the costs and latencies of lines and requests
  # count cycles of this clock, or with 0 the cores' own. Bytes still move at the cores' clock.
  memory_clock_mhz: 1850
  l2_usable_share: 0.9
  l2_imbalance: 0.4                 # L2's sets fill up at this share below to above their mean load
  refetch_share: 1                  # of lines that two bursts straddle: HBM reads them for each
  dram_page_bytes: 2048
  page_open_bytes: 40               # opening a DRAM page takes as long as reading this much
  split_sector_cycles: 3            # for a row from L0C that starts or ends within a sector
  unaligned_burst_cycles: 4         # for a burst that is not whole 32 B blocks
  hit_latency_cycles: 190
  vector_start_cycles: 24           # the latency of a vector instruction
  bank_conflict_cycles: 2           # for a simple repeat whose two sources share UB's banks
  vector_composite_cycles: 4        # erf, tanh, mod and pow: for a repeat, beyond an exp and a division
  gather_block_cycles: 1            # to collect 32 B of a tile whose elements are not neighbours
  l0c_unaligned_bytes_per_cycle: 30 # to rows that start within a 32 B block; only a 950 shows it
  vector_sort_cycles: 0.5           # for each element, in each pass of a sort or a merge
  fused_step_share: 0.5             # of its cycles, in a 950's fused function: two steps run at once
  scalar_loop_cycles: 10            # for each element, where the scalar unit works through a tile
  scalar_cache_bytes: 16384         # the scalar unit loads through a cache of its own, and waits
  scalar_line_bytes: 64             # for L2 at each line of it that is missing
  mte1_start_cycles: 23             # the latency of a copy between two buffers
  block_launch_at_mhz: 1800         # the clock at which block_launch_us holds; 0 if it does at any
  task_dispatch_cycles: 440         # PyPTO: on the core, to start and to complete a task
  task_resolve_cycles: 390          # PyPTO: to resolve its dependencies
  task_stitch_cycles: 10000         # PyPTO: before each batch of stitched graphs
  scheduler_threads: 3              # PyPTO: as a related runtime has; they share the tasks that follow others
  auto_tile_bytes_per_cycle: 116.2  # these two only order a matmul's automatic tiles. They do not
  auto_tile_step_cycles: 467.2      # follow the fit, so that a job keeps its trials
  ai_cpu_gflop_per_s: 4             # a guess at one Arm core; no measurement stands behind it
  ai_cpu_launch_us: 20              # likewise
  server_cards: 8                   # the cards that links join; more need the network
  switched_links: 0                 # a card's links to a switch; 0 is a full mesh, with one to each peer
  network_gb_per_s: 20              # four fifths of a card's 200 Gb/s port; no measurement stands behind it
  network_latency_us: 60            # for a round between servers; likewise

  # Where the fit starts, and what it is pulled towards. _atlas_a2_fit.yaml has its results.
  hbm_gb_per_s: 1490                # whole chip, reading
  hbm_write_cost: 1.3               # a written byte takes as long as this many read ones
  l2_request_cycles: 0.17           # whole chip: the least that L2 spends on a line, or a part of one
  short_store_cycles: 0.8           # L2 reads a sector before it writes a part of it
  l2_bytes_per_cycle: 2700          # whole chip, for reads and again for writes
  miss_latency_cycles: 420
  store_latency_cycles: 160
  line_cycles: 3.5                  # the least that a burst pays for each line it touches
  miss_line_cycles: 8               # the same, for a line that is not in L2
  converted_miss_line_cycles: 12    # the same, with conversion to the cube's fractals
  fixed_miss_share: 0.3             # of those two, what a short burst pays however few its bytes
  in_flight_share: 0.7              # of that extra, for a line that another copy is fetching
  shared_line_cycles: 0.4           # a line serves one core at a time, for this long
  out_of_step_share: 0.3            # of that wait, for a core that reads several tensors in turn
  ub_load_bytes_per_cycle: 90
  l1_load_bytes_per_cycle: 110
  l1_start_cycles: 180              # of the latency of a load into a slot of L1: it holds the pipe
  l1_unaligned_bytes_per_cycle: 13  # with conversion, from rows that start within a 32 B block
  ub_store_bytes_per_cycle: 64
  l0c_store_bytes_per_cycle: 77
  issue_cycles: 18                  # on the scalar pipe, for each instruction
  mmad_start_cycles: 40
  cross_core_cycles: 500            # for a signal or a barrier to arrive
  cube_launch_us: 3.9
  vector_launch_us: 1.2
  mixed_launch_us: 2                # added to a cube launch that has vector cores too
  cube_cold_start_us: 2             # added when L2 is cold
  vector_cold_start_us: 0.6
  library_start_us: 2.5             # a library's vector kernel reads its tiling, and picks its code
  block_launch_us: 0.035            # from one core's, or block's, start to the next
  runtime_start_us: 35              # PyPTO: its launch, before the stitch
  task_schedule_us: 0.3             # PyPTO: what a scheduler's thread spends on each task
  time_error: 0.05                  # times of one problem that are closer than this count as tied
