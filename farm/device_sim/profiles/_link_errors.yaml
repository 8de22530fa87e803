# Written by benchmarks/communication.py, from rows whose number of cards was left out
# of the fit. farm/kernels/trust.py explains the figures.
all_reduce:
  links_digest: "2a5ab78603a1393b"
  low: 0.94
  high: 1.44
  error: 0.09
