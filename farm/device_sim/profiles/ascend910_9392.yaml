description: Ascend 910_9392 (Atlas A3)
extends: ascend910b1
assumed:  # No timing of an A3's links is published, so each is taken to be as fast as a 910B's.
  server_cards: 16
  switched_links: 7
  link_gb_per_s: 18.32
  link_latency_us: 36.97
  link_peer_us: 2.316
