# One layer of a 7B model (hidden size 4096, 32 heads of 128, feed-forward size 11008) at 1, 16, 128
# and 4096 tokens, each with a guided search. Checking the largest shapes in float64 takes many
# minutes, so this job only times; set `verify: 1` to check each winner.
name: llm_layer
devices: [ascend910b3]
verify: none
search: guided
sweeps:
  - op: rms_norm
    name: norm
    shapes: {i: &tokens [1, 16, 128, 4096], j: 4096}
    dtypes: bfloat16
  - op: matmul
    name: qkv_out_gate_up
    shapes: {m: *tokens, k: 4096, n: [12288, 4096, 11008]}
    dtypes: bfloat16
    params: {b_trans: true}
  - op: attention
    name: attention
    shapes:  # the last tokens of a context of 4096
      {batch: 1, heads: 32, queries: *tokens, keys: 4096, head_size: 128}
    dtypes: bfloat16
    params: {causal: true}
  - op: silu
    name: activation
    shapes: {i: *tokens, j: 11008}
    dtypes: bfloat16
  - op: mul
    name: gate
    shapes: {i: *tokens, j: 11008}
    dtypes: bfloat16
  - op: matmul
    name: down
    shapes: {m: *tokens, k: 11008, n: 4096}
    dtypes: bfloat16
    params: {b_trans: true}
  - op: add
    name: residual
    shapes: {i: *tokens, j: 4096}
    dtypes: bfloat16
