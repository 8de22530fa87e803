"""The problem that ffn.yaml sweeps. It stands apart so that ffn.py needs nothing of the farm."""

from ffn import check, make_inputs, reference

import farm

ffn = farm.define_op(reference, inputs=make_inputs, check=check)
