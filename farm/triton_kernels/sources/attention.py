"""Fused attention in Triton, with an online softmax: causal, with grouped heads, and paged."""

import triton
import triton.language as tl


@triton.jit
def _attend(
    q, highest, total, sums, k_ptr, v_ptr, table_ptr, start, stop, keys, last_seen, scale,
    PAGE: tl.constexpr, PAGE_STRIDE: tl.constexpr, HEAD_SIZE: tl.constexpr, V_SIZE: tl.constexpr,
    V_STRIDE: tl.constexpr, BLOCK_N: tl.constexpr, IS_MASKED: tl.constexpr,
):  # fmt: skip
    """Steps `start` to `stop` through the keys. No step takes keys from two pages."""
    place = tl.arange(0, BLOCK_N)
    for step in range(start, stop):
        if table_ptr is None:
            first = step * BLOCK_N
            stored, count = first, keys - first
        else:
            page, slot = step // tl.cdiv(PAGE, BLOCK_N), step % tl.cdiv(PAGE, BLOCK_N) * BLOCK_N
            first = page * PAGE + slot
            stored = tl.load(table_ptr + page) * PAGE_STRIDE + slot
            count = tl.minimum(keys - first, PAGE - slot)
        key, is_key = stored + place[:, None], place[:, None] < count
        k = tl.load(k_ptr + key * HEAD_SIZE + tl.arange(0, HEAD_SIZE)[None, :], is_key, 0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        if IS_MASKED:  # an Ascend chip compares floats faster than integers
            limit = _smaller(last_seen - first.to(tl.float32), (count - 1).to(tl.float32))
            scores = tl.where(place.to(tl.float32)[None, :] <= limit, scores, float("-inf"))
        higher = tl.maximum(highest, tl.max(scores, 1), propagate_nan=tl.PropagateNan.ALL)
        weights, shrink = tl.exp(scores - higher[:, None]), tl.exp(highest - higher)
        total, highest = total * shrink + tl.sum(weights, 1), higher
        v = tl.load(v_ptr + key * V_STRIDE + tl.arange(0, V_SIZE)[None, :], is_key, 0.0)
        sums = sums * shrink[:, None] + tl.dot(weights.to(v.dtype), v, input_precision="ieee")
    return highest, total, sums


@triton.jit
def _smaller(a, b):
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _steps(keys, PAGE: tl.constexpr, BLOCK_N: tl.constexpr):
    """How many steps cover the first `keys` keys."""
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
    IS_CAUSAL: tl.constexpr, JOINS_HEADS: tl.constexpr, IS_RAGGED: tl.constexpr,
    HEADS_OUTER: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    """Q is `runs` of `rows` queries. A run is one head or, with JOINS_HEADS, a group of heads."""
    per_run = tl.cdiv(rows, BLOCK_M)
    for block in range(tl.program_id(0), runs * per_run, tl.num_programs(0)):
        if HEADS_OUTER:
            run, number = block // per_run, block % per_run
        else:
            run, number = block % runs, block // runs
        first_row = (per_run - 1 - number) * BLOCK_M  # late queries see more keys, so they go first
        row = first_row + tl.arange(0, BLOCK_M)[:, None]
        in_q = (run * rows + row) * HEAD_SIZE + tl.arange(0, HEAD_SIZE)[None, :]
        q = tl.load(q_ptr + in_q, row < rows, 0.0)

        kv_head = run // RUNS_PER_KV_HEAD  # counting through the batch
        if table_ptr is None:
            first_key, own_table_ptr = kv_head * keys, table_ptr
        else:
            first_key = kv_head % KV_HEADS * PAGE
            own_table_ptr = table_ptr + kv_head // KV_HEADS * pages
        own_k_ptr, own_v_ptr = k_ptr + first_key * HEAD_SIZE, v_ptr + first_key * V_STRIDE

        seen_by_all, seen_by_any, last_seen = keys, keys, keys.to(tl.float32)
        if IS_CAUSAL:
            query = row.to(tl.float32)
            if JOINS_HEADS:  # the remainder of a tile of integers would take a scalar loop
                query -= tl.floor((query + 0.5) / queries.to(tl.float32)) * queries.to(tl.float32)
                seen_by_all = keys - queries + 1
            else:
                seen_by_all = keys - queries + first_row + 1
                seen_by_any = tl.minimum(keys, keys - queries + first_row + BLOCK_M)
            last_seen = query + (keys - queries).to(tl.float32)

        highest = tl.full((BLOCK_M,), float("-inf"), tl.float32)
        total, sums = tl.zeros((BLOCK_M,), tl.float32), tl.zeros((BLOCK_M, V_SIZE), tl.float32)
        unmasked = 0
        if PAGE % BLOCK_N == 0:
            unmasked = seen_by_all // BLOCK_N
            highest, total, sums = _attend(
                q, highest, total, sums, own_k_ptr, own_v_ptr, own_table_ptr,
                0, unmasked, keys, last_seen, scale,
                PAGE, KV_HEADS * PAGE, HEAD_SIZE, V_SIZE, V_STRIDE, BLOCK_N, False,
            )  # fmt: skip
        if IS_CAUSAL or IS_RAGGED:
            highest, total, sums = _attend(
                q, highest, total, sums, own_k_ptr, own_v_ptr, own_table_ptr,
                unmasked, _steps(seen_by_any, PAGE, BLOCK_N), keys, last_seen, scale,
                PAGE, KV_HEADS * PAGE, HEAD_SIZE, V_SIZE, V_STRIDE, BLOCK_N, True,
            )  # fmt: skip
        in_out = (run * rows + row) * V_SIZE + tl.arange(0, V_SIZE)[None, :]
        tl.store(out_ptr + in_out, (sums / total[:, None]).to(out_ptr.dtype.element_ty), row < rows)


def attention(
    q, k, *rest, keys, BLOCK_M, BLOCK_N, causal=False, v_in_k=False, HEADS_OUTER=True,
    programs=None, **options,
):  # fmt: skip
    """`rest` is V unless it is K's first columns, a block table if they are paged, and `out`."""
    v, *tables, out = (k, *rest) if v_in_k else rest
    table = tables[0] if tables else None
    batches, heads, queries, head_size = q.shape
    kv_heads, page = k.shape[1], k.shape[2] if tables else 0
    group, is_causal = heads // kv_heads, causal and queries > 1
    joins_heads = group > 1 and (queries < BLOCK_M or not is_causal)
    runs, rows = (
        (batches * kv_heads, group * queries) if joins_heads else (batches * heads, queries)
    )
    blocks = runs * triton.cdiv(rows, BLOCK_M)
    attention_kernel[(min(blocks, programs or blocks),)](
        q, k, v, table, out, runs, rows, queries, keys, table.shape[1] if tables else 0,
        head_size**-0.5, RUNS_PER_KV_HEAD=1 if joins_heads else group, KV_HEADS=kv_heads, PAGE=page,
        HEAD_SIZE=head_size, V_SIZE=out.shape[-1], V_STRIDE=v.shape[-1], IS_CAUSAL=is_causal,
        JOINS_HEADS=joins_heads, IS_RAGGED=bool(keys % BLOCK_N or page % BLOCK_N),
        HEADS_OUTER=HEADS_OUTER, BLOCK_M=BLOCK_M, BLOCK_N=BLOCK_N, **options,
    )  # fmt: skip
