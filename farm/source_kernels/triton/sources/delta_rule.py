"""The gated delta rule in Triton: token by token for decoding, and in chunks for prefill.

A program holds some columns of one head's state from the first token to the last, so the state is
read once and written once. Columns never mix, which lets several programs share a head.
"""

import triton
import triton.language as tl


@triton.jit
def _normalised(x, epsilon):
    x = x.to(tl.float32)
    return x * tl.rsqrt(tl.sum(x * x, -1, keep_dims=True) + epsilon)


@triton.jit(do_not_specialize=["blocks"])
def recurrent_kernel(
    q_ptr, k_ptr, v_ptr, g_ptr, beta_ptr, state_ptr, out_ptr, new_state_ptr, blocks, tokens, scale,
    epsilon, HEADS: tl.constexpr, GROUP: tl.constexpr, K: tl.constexpr, V: tl.constexpr,
    BLOCK_V: tl.constexpr,
):  # fmt: skip
    in_key = tl.arange(0, K)
    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
        head = block // tl.cdiv(V, BLOCK_V)  # heads are counted through the batch
        column = block % tl.cdiv(V, BLOCK_V) * BLOCK_V + tl.arange(0, BLOCK_V)
        in_state = (head * K + in_key[:, None]) * V + column[None, :]
        state = tl.load(state_ptr + in_state, column[None, :] < V, 0.0)
        for token in range(tokens):
            row = (head // HEADS * tokens + token) * HEADS + head % HEADS
            q = _normalised(tl.load(q_ptr + row // GROUP * K + in_key), epsilon) * scale
            k = _normalised(tl.load(k_ptr + row // GROUP * K + in_key), epsilon)
            v = tl.load(v_ptr + row * V + column, column < V, 0.0).to(tl.float32)
            one = row + tl.arange(0, 1)  # as a tile, it needs no scalar load
            state *= tl.exp(tl.load(g_ptr + one))[None, :]
            change = (v - tl.sum(state * k[:, None], 0)) * tl.load(beta_ptr + one).to(tl.float32)
            state += k[:, None] * change[None, :]
            out = tl.sum(state * q[:, None], 0)
            tl.store(out_ptr + row * V + column, out.to(out_ptr.dtype.element_ty), column < V)
        tl.store(new_state_ptr + in_state, state, column[None, :] < V)


@triton.jit
def _dot(a, b):
    return tl.dot(a, b, input_precision="ieee")


@triton.jit
def _inverse(lower, identity, place, LEVELS: tl.constexpr):
    """The inverse of `identity + lower`. Each level joins the inverses of pairs of blocks on the
    diagonal. A series in powers of `lower` would lose all its digits where keys are alike."""
    inverse, apart = identity, (place[:, None] ^ place[None, :]).to(tl.float32)
    for level in tl.static_range(LEVELS):
        apart *= 0.5  # it is below 1 where the row and the column lie in one pair
        joining = tl.where(apart < 1, lower, 0.0)
        lower -= joining
        inverse -= _dot(_dot(inverse, joining), inverse) if level else joining
    return inverse


@triton.jit(do_not_specialize=["blocks", "tokens"])
def chunks_kernel(
    q_ptr, k_ptr, v_ptr, g_ptr, beta_ptr, reads_ptr, mixes_ptr, erases_ptr, writes_ptr, keeps_ptr,
    fades_ptr, blocks, tokens, scale, epsilon, HEADS: tl.constexpr, GROUP: tl.constexpr,
    K: tl.constexpr, V: tl.constexpr, CHUNK: tl.constexpr, LEVELS: tl.constexpr,
):  # fmt: skip
    """Sums up each chunk in the matrices that `states_kernel` applies. No chunk needs another."""
    dtype, chunks = q_ptr.dtype.element_ty, tl.cdiv(tokens, CHUNK)
    place = tl.arange(0, CHUNK)
    in_key, in_value = tl.arange(0, K)[None, :], tl.arange(0, V)[None, :]
    later = (place[:, None] - place[None, :]).to(tl.float32)  # floats are quicker to compare
    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
        head, first = block // chunks, block % chunks * CHUNK
        start = (head // HEADS * tokens + first) * HEADS + head % HEADS
        is_token, row = place < tokens - first, start + place * HEADS
        in_keys = (start // GROUP + place[:, None] * (HEADS // GROUP)) * K + in_key
        own = block * CHUNK + place[:, None]

        k = _normalised(tl.load(k_ptr + in_keys, is_token[:, None], 0.0), epsilon).to(dtype)
        q = _normalised(tl.load(q_ptr + in_keys, is_token[:, None], 0.0), epsilon).to(dtype)
        overlaps, scores = _dot(k, tl.trans(k)), _dot(q, tl.trans(k))

        # These stores stay together, or the compiler could not overlap the work of several chunks.
        g = tl.load(g_ptr + row, is_token, 0.0)
        since = tl.sum(tl.where(later >= 0, g[None, :], 0.0), 1)
        whole = tl.sum(g, 0, keep_dims=True)
        tl.store(fades_ptr + block + tl.arange(0, 1), tl.exp(whole))
        reads = q.to(tl.float32) * (tl.exp(since) * scale)[:, None]
        tl.store(reads_ptr + own * K + in_key, reads.to(dtype))
        keeps = k.to(tl.float32) * tl.exp(whole - since)[:, None]
        tl.store(keeps_ptr + own * K + in_key, keeps.to(dtype))
        decay = tl.exp(tl.where(later >= 0, since[:, None] - since[None, :], float("-inf")))
        tl.store(mixes_ptr + own * CHUNK + place[None, :], (scores * decay * scale).to(dtype))

        beta = tl.load(beta_ptr + row, is_token, 0.0).to(tl.float32)
        lower = tl.where(later > 0, overlaps * decay * beta[:, None], 0.0)
        shares = _inverse(lower, tl.where(later == 0, 1.0, 0.0), place, LEVELS) * beta[None, :]
        v = tl.load(v_ptr + row[:, None] * V + in_value, is_token[:, None], 0.0)
        tl.store(writes_ptr + own * V + in_value, _dot(shares.to(dtype), v).to(dtype))
        erases = _dot((shares * tl.exp(since)[None, :]).to(dtype), k)
        tl.store(erases_ptr + own * K + in_key, erases.to(dtype))


@triton.jit(do_not_specialize=["blocks", "tokens"])
def states_kernel(
    reads_ptr, mixes_ptr, erases_ptr, writes_ptr, keeps_ptr, fades_ptr, state_ptr, out_ptr,
    new_state_ptr, blocks, tokens, HEADS: tl.constexpr, K: tl.constexpr, V: tl.constexpr,
    CHUNK: tl.constexpr, BLOCK_V: tl.constexpr,
):  # fmt: skip
    """For each chunk: change = writes - erases @ state, out = reads @ state + mixes @ change, and
    then state = fades * state + keeps.T @ change."""
    dtype, chunks = out_ptr.dtype.element_ty, tl.cdiv(tokens, CHUNK)
    place, in_key = tl.arange(0, CHUNK), tl.arange(0, K)
    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
        head = block // tl.cdiv(V, BLOCK_V)
        column = block % tl.cdiv(V, BLOCK_V) * BLOCK_V + tl.arange(0, BLOCK_V)[None, :]
        in_state = (head * K + in_key[:, None]) * V + column
        state = tl.load(state_ptr + in_state, column < V, 0.0)
        for chunk in range(chunks):
            own = (head * chunks + chunk) * CHUNK + place[:, None]
            in_keys, held = own * K + in_key[None, :], state.to(dtype)
            writes = tl.load(writes_ptr + own * V + column, column < V, 0.0).to(tl.float32)
            change = (writes - _dot(tl.load(erases_ptr + in_keys), held)).to(dtype)
            state *= tl.load(fades_ptr + head * chunks + chunk + tl.arange(0, 1))[:, None]
            state += _dot(tl.trans(tl.load(keeps_ptr + in_keys)), change)
            out = _dot(tl.load(reads_ptr + in_keys), held)
            out += _dot(tl.load(mixes_ptr + own * CHUNK + place[None, :]), change)
            token = chunk * CHUNK + place[:, None]
            row = (head // HEADS * tokens + token) * HEADS + head % HEADS
            tl.store(out_ptr + row * V + column, out.to(dtype), (token < tokens) & (column < V))
        tl.store(new_state_ptr + in_state, state, column < V)


def gated_delta_rule(
    q, k, v, g, beta, state, out, new_state, *, epsilon, CHUNK, BLOCK_V, programs=None, **options
):
    """A CHUNK of 1 makes one launch of the vector cores, and any other makes two with the cube."""
    (batches, tokens, heads, value_size), (key_heads, key_size) = v.shape, k.shape[2:]
    blocks, scale = batches * heads * triton.cdiv(value_size, BLOCK_V), key_size**-0.5
    grid, group = (min(blocks, programs or blocks),), heads // key_heads
    options |= {"HEADS": heads, "K": key_size, "V": value_size}
    if CHUNK == 1:
        recurrent_kernel[grid](
            q, k, v, g, beta, state, out, new_state, blocks, tokens, scale, epsilon,
            GROUP=group, BLOCK_V=BLOCK_V, **options,
        )  # fmt: skip
        return
    chunks = batches * heads * triton.cdiv(tokens, CHUNK)
    widths = (key_size, CHUNK, key_size, value_size, key_size)
    summaries = [
        *(v.new_empty((chunks * CHUNK, width)) for width in widths),
        g.new_empty((chunks,)),
    ]
    chunks_kernel[(min(chunks, programs or chunks),)](
        q, k, v, g, beta, *summaries, chunks, tokens, scale, epsilon,
        GROUP=group, CHUNK=CHUNK, LEVELS=(CHUNK - 1).bit_length(), **options,
    )  # fmt: skip
    states_kernel[grid](
        *summaries, state, out, new_state, blocks, tokens, CHUNK=CHUNK, BLOCK_V=BLOCK_V, **options
    )
