"""Fused attention in Triton, with an online softmax: causal, windowed, grouped and paged.

One loop goes through the keys. On an Ascend chip, a second one for the masked keys would cost more
than it saves, as the cube and its vector cores overlap their work only within a loop.
"""

import triton
import triton.language as tl


@triton.jit
def _own_key(row, queries, keys, JOINS_HEADS: tl.constexpr):
    """Where each row stands among the keys. An Ascend chip is quicker at this in floats."""
    query, queries = row.to(tl.float32), queries.to(tl.float32)
    if JOINS_HEADS:
        query -= tl.floor((query + 0.5) / queries) * queries
    return query + (keys.to(tl.float32) - queries)


@triton.jit
def _steps(keys, PAGE: tl.constexpr, BLOCK_N: tl.constexpr):
    """How many steps cover the first `keys` keys. No step takes keys from two pages."""
    if PAGE % BLOCK_N == 0:
        steps = tl.cdiv(keys, BLOCK_N)
    else:
        steps = keys // PAGE * tl.cdiv(PAGE, BLOCK_N) + tl.cdiv(keys % PAGE, BLOCK_N)
    return steps


@triton.jit(do_not_specialize=["queries", "keys"])
def attention_kernel(
    q_ptr, k_ptr, v_ptr, table_ptr, out_ptr, runs, rows, queries, keys, pages, scale,
    RUNS_PER_KV_HEAD: tl.constexpr, KV_HEADS: tl.constexpr, PAGE: tl.constexpr,
    HEAD_SIZE: tl.constexpr, V_SIZE: tl.constexpr, V_STRIDE: tl.constexpr,
    IS_CAUSAL: tl.constexpr, WINDOW: tl.constexpr, MASKS_EARLIER: tl.constexpr,
    JOINS_HEADS: tl.constexpr, HAS_SHORT_STEPS: tl.constexpr, HEADS_OUTER: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    """Q is `runs` of `rows` queries. A run is one head or, with JOINS_HEADS, a group of heads."""
    per_run, place = tl.cdiv(rows, BLOCK_M), tl.arange(0, BLOCK_N)
    in_head, in_value = tl.arange(0, HEAD_SIZE)[None, :], tl.arange(0, V_SIZE)[None, :]
    for block in range(tl.program_id(0), runs * per_run, tl.num_programs(0)):
        if HEADS_OUTER:
            run, number = block // per_run, block % per_run
        else:
            run, number = block % runs, block // runs
        first_row = (per_run - 1 - number) * BLOCK_M  # late queries see more keys, so they go first
        row = first_row + tl.arange(0, BLOCK_M)[:, None]
        q = tl.load(q_ptr + (run * rows + row) * HEAD_SIZE + in_head, row < rows, 0.0)
        kv_head, seen = run // RUNS_PER_KV_HEAD, keys  # heads are counted through the batch
        if IS_CAUSAL or MASKS_EARLIER:
            own_key = _own_key(row, queries, keys, JOINS_HEADS)
        if IS_CAUSAL and not JOINS_HEADS:
            seen = tl.minimum(keys, keys - queries + first_row + BLOCK_M)
        first_step = 0
        if WINDOW > 0:
            first_seen = tl.maximum(keys - queries - WINDOW + (0 if JOINS_HEADS else first_row), 0)
            first_step = _steps(first_seen + 1, PAGE, BLOCK_N) - 1

        # This is finite, as a row may see none of the first step's keys.
        highest = tl.full((BLOCK_M,), -3.0e38, tl.float32)
        total, sums = tl.zeros((BLOCK_M,), tl.float32), tl.zeros((BLOCK_M, V_SIZE), tl.float32)
        for step in range(first_step, _steps(seen, PAGE, BLOCK_N)):
            if table_ptr is None:
                first = step * BLOCK_N
                stored, count = kv_head * keys + first, keys - first
            else:
                page, slot = step // tl.cdiv(PAGE, BLOCK_N), step % tl.cdiv(PAGE, BLOCK_N) * BLOCK_N
                first = page * PAGE + slot
                stored_page = tl.load(table_ptr + kv_head // KV_HEADS * pages + page)
                stored = (stored_page * KV_HEADS + kv_head % KV_HEADS) * PAGE + slot
                count = tl.minimum(keys - first, PAGE - slot)
            if WINDOW > 0:
                hidden = tl.maximum(first_seen - first, 0)
                first, stored = first + hidden, stored + hidden
                count = tl.minimum(count, BLOCK_N) - hidden
            key, is_key = stored + place[:, None], place[:, None] < count
            k = tl.load(k_ptr + key * HEAD_SIZE + in_head, is_key, 0.0)
            scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
            if IS_CAUSAL or HAS_SHORT_STEPS:
                last = (count - 1).to(tl.float32)
                if IS_CAUSAL:
                    last = tl.minimum(own_key - first.to(tl.float32), last, tl.PropagateNan.ALL)
                scores = tl.where(place.to(tl.float32)[None, :] <= last, scores, float("-inf"))
            if MASKS_EARLIER:
                earliest = own_key - (first + WINDOW).to(tl.float32)
                scores = tl.where(place.to(tl.float32)[None, :] >= earliest, scores, float("-inf"))
            higher = tl.maximum(highest, tl.max(scores, 1), propagate_nan=tl.PropagateNan.ALL)
            weights, shrink = tl.exp(scores - higher[:, None]), tl.exp(highest - higher)
            total, highest = total * shrink + tl.sum(weights, 1), higher
            v = tl.load(v_ptr + key * V_STRIDE + in_value, is_key, 0.0)
            sums = sums * shrink[:, None] + tl.dot(weights.to(v.dtype), v, input_precision="ieee")
        out = (sums / total[:, None]).to(out_ptr.dtype.element_ty)
        tl.store(out_ptr + (run * rows + row) * V_SIZE + in_value, out, row < rows)


def attention(
    q, k, *rest, keys, BLOCK_M, BLOCK_N, causal=False, window=0, v_in_k=False, HEADS_OUTER=True,
    programs=None, **options,
):  # fmt: skip
    """`rest` is V unless it is K's first columns, a block table if they are paged, and `out`."""
    v, *tables, out = (k, *rest) if v_in_k else rest
    table, page, pages = (tables[0], k.shape[2], tables[0].shape[1]) if tables else (None, 0, 0)
    (batches, heads, queries, head_size), kv_heads = q.shape, k.shape[1]
    group, is_causal = heads // kv_heads, causal and queries > 1
    window = window if window < keys - 1 else 0
    joins_heads = group > 1 and (queries < BLOCK_M or not (is_causal or window))
    heads_per_run = group if joins_heads else 1
    runs, rows = batches * heads // heads_per_run, heads_per_run * queries
    blocks = runs * triton.cdiv(rows, BLOCK_M)
    attention_kernel[(min(blocks, programs or blocks),)](
        q, k, v, table, out, runs, rows, queries, keys, pages, head_size**-0.5,
        RUNS_PER_KV_HEAD=group // heads_per_run, KV_HEADS=kv_heads, PAGE=page,
        HEAD_SIZE=head_size, V_SIZE=out.shape[-1], V_STRIDE=v.shape[-1], IS_CAUSAL=is_causal,
        WINDOW=window, MASKS_EARLIER=window > 0 and queries > 1, JOINS_HEADS=joins_heads,
        HAS_SHORT_STEPS=bool(window or keys % BLOCK_N or page % BLOCK_N),
        HEADS_OUTER=HEADS_OUTER, BLOCK_M=BLOCK_M, BLOCK_N=BLOCK_N, **options,
    )  # fmt: skip
