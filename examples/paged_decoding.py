"""One decoding step of grouped-query attention on a paged cache, which it first updates in place.

farm run --explain examples/paged_decoding.py    check it at a 7B model's sizes, and see its time
farm submit examples/paged_decoding.yaml         tune its three tiles
"""

import os

import pypto
import torch

PAGE = 128  # keys
Halves, Integers = pypto.Tensor[[...], pypto.DT_BF16], pypto.Tensor[[...], pypto.DT_INT32]


def by_head(cache, tokens, pages, size):
    """A request's rows of a cache, as KV heads, keys and head size."""
    heads = cache.shape[1] // size
    pypto.set_vec_tile_shapes(32, heads * size)
    rows = pypto.experimental.gather_in_ub(cache, tokens, pages, PAGE, -2)
    pypto.set_vec_tile_shapes(32, heads, size)
    valid = [tokens.valid_shape[1], heads, size]
    return pypto.reshape(rows, [rows.shape[0], heads, size], valid_shape=valid).transpose(0, 1)


@pypto.frontend.jit
def decode(
    q: Halves,  # requests, heads, head size
    new_k: Halves,  # requests, KV heads × head size
    new_v: Halves,
    k_cache: Halves,  # pages, PAGE, KV heads × head size
    v_cache: Halves,
    block_table: Integers,  # requests, pages of each
    lengths: Integers,  # each request's keys, the new one included
    slots: Integers,  # requests, 1: the row of the caches for each new key
    out: Halves,
    score=((16, 16), (128, 128), (128, 128)),
    weigh=(1, 2048),
    mix=((16, 16), (128, 256), (128, 128)),
):
    requests, heads, size = q.shape
    width, most_keys = k_cache.shape[-1], block_table.shape[1] * PAGE
    group = heads * size // width
    rows = k_cache.shape[0] * PAGE
    keys = pypto.reshape(k_cache, [rows, width], inplace=True)
    values = pypto.reshape(v_cache, [rows, width], inplace=True)
    pypto.set_vec_tile_shapes(8, width)
    for _ in pypto.loop(1):  # the update is a graph of its own, which ends before the reads begin
        keys.move(pypto.scatter_update(keys, -2, slots, new_k))
        values.move(pypto.scatter_update(values, -2, slots, new_v))

    pypto.set_vec_tile_shapes(1024)
    positions = pypto.arange(most_keys).unsqueeze(0)
    for request in pypto.loop(requests):
        # Only the request's own keys are valid, and every later result follows that.
        tokens = pypto.view(positions, [1, most_keys], [0, 0], valid_shape=[1, lengths[request]])
        pages = block_table[request : request + 1]
        k = by_head(keys, tokens, pages, size)
        v = by_head(values, tokens, pages, size)
        # The KV heads are the batch of both products.
        queries = pypto.reshape(q[request], [-1, group, size])

        pypto.set_vec_tile_shapes(1, *weigh)
        pypto.set_cube_tile_shapes(*score)
        scores = pypto.matmul(queries, k, pypto.DT_FP32, b_trans=True)
        weights = pypto.cast(pypto.softmax(scores * size**-0.5, -1), pypto.DT_BF16)

        pypto.set_cube_tile_shapes(*mix)
        mixed = pypto.matmul(weights, v, pypto.DT_BF16)
        out[request] = pypto.reshape(mixed, [heads, size])


def reference(q, new_k, new_v, k_cache, v_cache, block_table, lengths, slots):
    """The output, and the two caches as they are afterwards."""
    caches = [cache.clone() for cache in (k_cache, v_cache)]
    for cache, new in zip(caches, (new_k, new_v), strict=True):
        cache.flatten(0, 1)[slots.flatten()] = new
    out = torch.empty_like(q)
    for request, length in enumerate(lengths.tolist()):
        k, v = (
            cache[block_table[request]].flatten(0, 1)[:length].unflatten(1, (-1, q.shape[-1]))
            for cache in caches
        )
        out[request] = torch.nn.functional.scaled_dot_product_attention(
            q[request, :, None], k.transpose(0, 1), v.transpose(0, 1), enable_gqa=True
        )[:, 0]
    return out, *caches


def make_inputs(requests, heads, kv_heads, context, size):
    """The pages are shuffled, and the requests have between half of `context` and all of it."""
    pages, width = -(-context // PAGE), kv_heads * size
    shapes = [
        (requests, heads, size),
        *[(requests, width)] * 2,
        *[(requests * pages, PAGE, width)] * 2,
    ]
    block_table = torch.randperm(requests * pages).reshape(requests, pages)
    last = torch.randint(context // 2, context, (requests, 1))
    slots = block_table.gather(1, last // PAGE) * PAGE + last % PAGE
    indices = [each.int() for each in (block_table, last.flatten() + 1, slots)]
    return [*(torch.randn(shape).bfloat16() for shape in shapes), *indices]


def check(got, expected):
    """The weights are rounded to bfloat16 on their way to the second product."""
    torch.testing.assert_close(got[0].float(), expected[0].float(), rtol=1e-2, atol=2e-3)
    for cache, wanted in zip(got[1:], expected[1:], strict=True):
        assert torch.equal(cache.float(), wanted.float()), "a cache is wrong"


if __name__ == "__main__":
    device = f"npu:{os.environ.get('TILE_FWK_DEVICE_ID', 0)}"
    inputs = make_inputs(requests=8, heads=32, kv_heads=8, context=2048, size=128)
    on_device = [tensor.to(device, copy=True) for tensor in inputs]
    result = torch.empty_like(on_device[0])
    decode(*on_device, result)
    exact = reference(*(each.float() if each.is_floating_point() else each for each in inputs))
    check([each.cpu() for each in (result, *on_device[3:5])], exact)
    print("paged decoding agrees with torch")
