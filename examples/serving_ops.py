"""The problems that paged_decoding.yaml and expert_mlp.yaml sweep."""

import expert_mlp as mlp
import paged_decoding as decoding

import farm

paged_decoding = farm.define_op(
    decoding.reference, inputs=decoding.make_inputs, check=decoding.check
)
expert_mlp = farm.define_op(mlp.reference, inputs=mlp.make_inputs, check=mlp.check)
