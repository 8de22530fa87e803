"""Decoding attention over a paged cache in Triton: 32 query heads on 8, with up to 2,048 keys.

The lengths and the pages are loaded data, so the simulated time follows their values.

farm run --explain examples/triton_paged_decoding.py   check it, and see its time by line
"""

import torch
import triton
import triton.language as tl


@triton.jit
def decode_kernel(
    query_ptr, key_ptr, value_ptr, table_ptr, length_ptr, out_ptr, pages_per_request, scale,
    GROUP: tl.constexpr, PAGE: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    request, kv_head, kv_heads = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    slots, widths = tl.arange(0, PAGE), tl.arange(0, WIDTH)[None, :]
    heads = (request * kv_heads + kv_head) * GROUP + tl.arange(0, GROUP)[:, None]
    query = tl.load(query_ptr + heads * WIDTH + widths)
    length = tl.load(length_ptr + request)
    highest = tl.full((GROUP, 1), float("-inf"), tl.float32)
    total = tl.zeros((GROUP, 1), tl.float32)
    sums = tl.zeros((GROUP, WIDTH), tl.float32)
    for number in range(tl.cdiv(length, PAGE)):
        page = tl.load(table_ptr + request * pages_per_request + number).to(tl.int64)
        cached = ((page * PAGE + slots[:, None]) * kv_heads + kv_head) * WIDTH + widths
        filled = length - number * PAGE
        keys = tl.load(key_ptr + cached, mask=slots[:, None] < filled)
        values = tl.load(value_ptr + cached, mask=slots[:, None] < filled)
        scores = tl.dot(query, tl.trans(keys)) * scale
        scores = tl.where(slots[None, :] < filled, scores, float("-inf"))
        new_highest = tl.maximum(highest, tl.max(scores, axis=1, keep_dims=True))
        weights, shrink = tl.exp(scores - new_highest), tl.exp(highest - new_highest)
        total = total * shrink + tl.sum(weights, axis=1, keep_dims=True)
        sums = sums * shrink + tl.dot(weights.to(values.dtype), values)
        highest = new_highest
    tl.store(out_ptr + heads * WIDTH + widths, sums / total)


def decode(query, keys, values, table, lengths):
    """`query` is [requests, heads, width], and each cache is [pages, page, kv_heads, width]."""
    (requests, heads, width), (_, page, kv_heads, _) = query.shape, keys.shape
    out = torch.empty_like(query)
    decode_kernel[(requests, kv_heads)](
        query, keys, values, table, lengths, out, table.shape[1], width**-0.5,
        heads // kv_heads, page, width,
    )  # fmt: skip
    return out


def reference(query, keys, values, pages, length):
    """The attention of one request, in float32."""
    k, v = (cache[pages].flatten(0, 1)[:length].transpose(0, 1).float() for cache in (keys, values))
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(query.float()[:, None], k, v, enable_gqa=True)[:, 0]


if __name__ == "__main__":
    torch.manual_seed(0)
    query = torch.randn(8, 32, 128, dtype=torch.float16)
    keys, values = torch.randn(2, 128, 128, 8, 128, dtype=torch.float16)
    table = torch.randperm(128, dtype=torch.int32).reshape(8, 16)
    lengths = torch.randint(1, 2049, (8,), dtype=torch.int32)
    out = decode(*(tensor.npu() for tensor in (query, keys, values, table, lengths))).cpu()
    for request in range(8):
        exact = reference(query[request], keys, values, table[request], lengths[request])
        torch.testing.assert_close(out[request].float(), exact, atol=1e-3, rtol=1e-2)
    print("decode agrees with torch")
