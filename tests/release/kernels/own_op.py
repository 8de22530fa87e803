import torch

import farm

layer = farm.define_op(
    lambda x, w, slope: torch.nn.functional.leaky_relu(x @ w, slope),
    shapes=lambda m, k, n: [(m, k), (k, n)],
    params={"slope": 0.1},
    tile="cube",
)
