"""A short causal convolution of each channel over the tokens, with SiLU, in Triton."""

import triton
import triton.language as tl


@triton.jit
def _rows(matrix_ptr, row, rows, channel, CHANNELS: tl.constexpr):
    """A block in float32, with zeros for the rows that the matrix lacks."""
    inside = (row >= 0) & (row < rows) & (channel < CHANNELS)
    return tl.load(matrix_ptr + row * CHANNELS + channel, inside, 0.0).to(tl.float32)


@triton.jit(do_not_specialize=["blocks", "tokens"])
def causal_conv_kernel(
    x_ptr, weight_ptr, state_ptr, out_ptr, new_state_ptr, blocks, tokens, CHANNELS: tl.constexpr,
    KEPT: tl.constexpr, BLOCK_TOKENS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
):  # fmt: skip
    """The state is the KEPT tokens before x, so each row lies in one of the two."""
    dtype = out_ptr.dtype.element_ty
    down, across = tl.cdiv(tokens, BLOCK_TOKENS), tl.cdiv(CHANNELS, BLOCK_CHANNELS)
    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
        batch, first = block // (down * across), block // across % down * BLOCK_TOKENS
        token = first + tl.arange(0, BLOCK_TOKENS)[:, None]
        channel = block % across * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
        in_x, in_state = batch * tokens * CHANNELS, batch * KEPT * CHANNELS
        sums, is_channel = tl.zeros((BLOCK_TOKENS, BLOCK_CHANNELS), tl.float32), channel < CHANNELS
        for tap in range(KEPT + 1):
            terms = _rows(x_ptr + in_x, token + (tap - KEPT), tokens, channel, CHANNELS)
            if first + tap < KEPT:
                terms += _rows(state_ptr + in_state, token + tap, KEPT, channel, CHANNELS)
            weight = tl.load(weight_ptr + tap * CHANNELS + channel, is_channel, 0.0)
            sums += terms * weight.to(tl.float32)
        out, inside = sums * tl.sigmoid(sums), (token < tokens) & is_channel
        tl.store(out_ptr + in_x + token * CHANNELS + channel, out.to(dtype), inside)
        if first == 0:
            for kept in range(KEPT):
                in_row = kept * CHANNELS + channel  # the window of kept tokens moves on by `tokens`
                if tokens + kept < KEPT:
                    last = tl.load(state_ptr + in_state + tokens * CHANNELS + in_row, is_channel)
                else:
                    last = tl.load(x_ptr + in_x + (tokens - KEPT) * CHANNELS + in_row, is_channel)
                tl.store(new_state_ptr + in_state + in_row, last, is_channel)


def causal_conv(
    x, weight, state, out, new_state, *, BLOCK_TOKENS, BLOCK_CHANNELS, programs=None, **options
):
    batches, tokens, channels = x.shape
    blocks = batches * triton.cdiv(tokens, BLOCK_TOKENS) * triton.cdiv(channels, BLOCK_CHANNELS)
    causal_conv_kernel[(min(blocks, programs or blocks),)](
        x, weight, state, out, new_state, blocks, tokens, CHANNELS=channels, KEPT=state.shape[1],
        BLOCK_TOKENS=BLOCK_TOKENS, BLOCK_CHANNELS=BLOCK_CHANNELS, **options,
    )  # fmt: skip
