"""Attention in PyPTO: causal, windowed, with grouped heads, and paged.

PyPTO passes every result between the cube and the vector cores through memory, so an online softmax
would save nothing. Each turn of the loops takes some queries of some heads, with all their keys.
"""

from types import SimpleNamespace

import pypto

TURN_ELEMENTS = 1 << 23  # of a turn's scores, or of its keys; more would take long to compile
VECTOR_ELEMENTS = 16384  # UB holds three such tiles of float32
BANDS = 4  # of masked queries. Each band leaves out the keys that none of its queries sees
MASKED = 1e30


def as_dtype(x, dtype):
    return x if x.dtype == dtype else pypto.cast(x, dtype)


def round_up(size, unit):
    return -(-size // unit) * unit


def vector_tile(rows, length):
    columns = min(round_up(length, 16), VECTOR_ELEMENTS)
    return [1, 1, min(rows, VECTOR_ELEMENTS // columns), columns]


def positions(rows, how):
    """Where each row stands among the keys, and each key's number. Heads may share the rows."""
    pypto.set_vec_tile_shapes(8192)
    row = pypto.arange(0.0, float(rows), 1.0)
    query = row - pypto.floor((row + 0.5) * (1 / how.queries)) * float(how.queries)
    own = pypto.reshape(query + float(how.keys - how.queries), [1, 1, rows, 1])
    return own, pypto.reshape(pypto.arange(0.0, float(how.keys), 1.0), [1, 1, 1, how.keys])


def masked(scores, places, first, first_key, how):
    """The scores of the keys that a query does not see become hugely negative."""
    heads, height, seen = scores.shape[1:]
    own = pypto.view(places[0], [1, 1, height, 1], [0, 0, first, 0])
    key = pypto.view(places[1], [1, 1, 1, seen], [0, 0, 0, first_key])
    margin = pypto.expand_clone(own, [1, 1, height, seen]) - key  # negative for a hidden key
    if how.window:
        to_edge = margin * -1.0 + float(how.window)
        margin = pypto.minimum(margin, to_edge) if how.is_causal else to_edge
    mask = pypto.minimum(margin, 0.0) * MASKED
    if heads > 1 and scores.shape[0] > 1:  # PyPTO broadcasts along one axis at a time
        mask = pypto.expand_clone(mask, [1, heads, height, seen])
    return scores + mask


def weighted_sums(weights, v, how):
    pypto.set_cube_tile_shapes(*how.second_tile, enable_split_k=how.split_k)
    if not how.split_k:
        return pypto.matmul(weights, v, pypto.DT_FP32)
    # PyPTO splits only a single product, so such a turn has one KV head.
    matrix = pypto.reshape(weights, [weights.shape[1] * weights.shape[2], weights.shape[3]])
    sums = pypto.matmul(matrix, pypto.reshape(v, v.shape[2:]), pypto.DT_FP32)
    return pypto.reshape(sums, [*weights.shape[:3], v.shape[3]])


def attend(q, k, v, places, first, first_key, how):
    """Q is KV heads, the heads of each, rows and head size. K and V have 1 as their second size."""
    pypto.set_cube_tile_shapes(*how.first_tile)
    pypto.set_vec_tile_shapes(*how.score_tile)
    scores = pypto.matmul(q, k, pypto.DT_FP32, b_trans=True) * q.shape[3] ** -0.5
    if places is not None:
        scores = masked(scores, places, first, first_key, how)
    weights = pypto.exp(scores - pypto.amax(scores, -1, keepdim=True))
    total = pypto.sum(weights, -1, keepdim=True)
    sums = weighted_sums(as_dtype(weights, v.dtype), v, how)
    pypto.set_vec_tile_shapes(*how.out_tile)
    return as_dtype(sums / total, v.dtype)


def gathered(cache, table, first, how):
    """A turn's keys or values, in order. The cache has a row for each page and head."""
    shape = [how.turn_heads, table.shape[1] - how.hidden_pages]
    pypto.set_vec_tile_shapes(1, min(cache.shape[1], VECTOR_ELEMENTS))
    rows = pypto.reshape(pypto.view(table, shape, [first, how.hidden_pages]), [shape[0] * shape[1]])
    pages = pypto.index_select(cache, 0, rows)
    return pypto.reshape(pages, [how.turn_heads, 1, shape[1] * how.page, -1])


def rows_of_pages(block_table, kv_heads):
    """For each request and KV head, the cache's rows that hold its pages."""
    requests, pages = block_table.shape[0], block_table.shape[2]
    pypto.set_vec_tile_shapes(8192)
    head = pypto.reshape(pypto.arange(kv_heads), [1, kv_heads, 1])
    pypto.set_vec_tile_shapes(*vector_tile(kv_heads, pages)[1:])
    firsts = pypto.expand_clone(block_table * kv_heads, [requests, kv_heads, pages])
    rows = firsts + pypto.expand_clone(head, [1, kv_heads, pages])
    return pypto.reshape(rows, [requests * kv_heads, pages])


def attend_all(q, k, v, block_table, out, how):
    table = None if block_table is None else rows_of_pages(block_table, how.kv_heads)
    places = positions(q.shape[2], how) if how.is_masked else None
    count, heads, size, v_size = how.turn_heads, q.shape[1], q.shape[3], out.shape[3]
    for head in pypto.loop(0, q.shape[0], count):
        keys, values, stored = k, v, head
        if table is not None:
            keys, stored = gathered(k, table, head, how), 0
            values = keys if v is k else gathered(v, table, head, how)
        for band in how.bands:
            start, end, height, seen, band_key, slides = band
            for first in pypto.loop(start, end, height):
                first_key = first - start + band_key if slides else band_key
                corner = [stored, 0, first_key + how.hidden_keys, 0]
                result = attend(
                    pypto.view(q, [count, heads, height, size], [head, 0, first, 0]),
                    pypto.view(keys, [count, 1, seen, size], corner),
                    pypto.view(values, [count, 1, seen, v_size], corner),
                    places,
                    first,
                    first_key,
                    how,
                )
                pypto.assemble(result, [head, 0, first, 0], out)


@pypto.frontend.jit
def dense_kernel(q: pypto.Tensor(), k: pypto.Tensor(), v: pypto.Tensor(), out: pypto.Tensor(), how):
    attend_all(q, k, v, None, out, how)


@pypto.frontend.jit
def dense_latent_kernel(q: pypto.Tensor(), k: pypto.Tensor(), out: pypto.Tensor(), how):
    attend_all(q, k, k, None, out, how)


@pypto.frontend.jit
def paged_kernel(
    q: pypto.Tensor(), k: pypto.Tensor(), v: pypto.Tensor(), block_table: pypto.Tensor(),
    out: pypto.Tensor(), how,
):  # fmt: skip
    attend_all(q, k, v, block_table, out, how)


@pypto.frontend.jit
def paged_latent_kernel(
    q: pypto.Tensor(), k: pypto.Tensor(), block_table: pypto.Tensor(), out: pypto.Tensor(), how
):
    attend_all(q, k, k, block_table, out, how)


def cube_tile(m, k, n, element_bytes):
    """Up to m by n sums, which L0C must hold. L0A, L0B and L1 have room for two tiles each."""
    rows = min(round_up(m, 16), 256)
    columns = min(round_up(n, 16), 32768 // rows // 16 * 16, 512)
    depth = min(round_up(k, 16), 32768 // (max(rows, columns) * element_bytes) // 16 * 16)
    steps = min(-(-k // depth), 262144 // ((rows + columns) * depth * element_bytes))
    return [rows, rows], [depth, steps * depth], [columns, columns]


def bands_of(rows, height, keys, is_causal, window):
    """For each band of rows: its start and end, the rows and keys of a turn, its first key, and
    whether that moves on with each turn, as it does in a causal window that has left key 0."""
    whole, edge = rows - rows % height, keys - rows - window  # the first row's window starts there
    sliding = min(whole, round_up(max(0, -edge), height)) if is_causal and window else whole
    step = round_up(-(-sliding // (BANDS if is_causal or window else 1)), height) or height
    spans = [(start, min(start + step, sliding), height) for start in range(0, sliding, step)]
    spans += [(whole, rows, rows - whole)] * (whole < rows)
    bands = []
    for start, end, turn in spans:
        first_key = max(0, start + edge) if window else 0
        seen = keys - (rows - end) * is_causal - first_key
        bands.append((start, end, turn, seen, first_key, False))
    last = (sliding, whole, height, height + window, sliding + edge, True)
    return bands + [last] * (sliding < whole)


def attention(
    q, k, *rest, keys, tile, causal=False, window=0, v_in_k=False, split_k=False, product_rows=None
):
    """`rest` is V unless it is K's first columns, a block table if they are paged, and `out`.

    `tile` has the queries and keys of a tile of scores.
    """
    *caches, out = k, *rest
    table = caches.pop() if len(caches) > 2 - v_in_k else None
    (batches, heads, queries, size), kv_heads, v_size = q.shape, k.shape[1], out.shape[3]
    runs, group, is_causal = batches * kv_heads, heads // kv_heads, causal and queries > 1
    window = window if window < keys - 1 else 0
    is_masked = is_causal or (window > 0 and queries > 1)
    hidden = max(0, keys - queries - window) if window else 0  # from every query
    keys -= hidden
    hidden_pages, hidden_keys = (0, hidden) if table is None else divmod(hidden, k.shape[2])
    # Heads that share a KV head are the rows of one product, unless each has a mask to skip.
    is_triangle = is_masked and queries >= tile[0]
    own_heads, rows = (group, queries) if is_triangle else (1, group * queries)
    height, seen = round_up(-(-rows // (BANDS if is_triangle else 1)), tile[0]), keys
    if is_triangle and is_causal and window:  # most scores of a taller turn would be masked
        height = min(height, round_up(-(-window // 2), tile[0]))
        seen = min(keys, height + window)
    height = min(rows, height, max(1, TURN_ELEMENTS // (own_heads * seen * tile[0])) * tile[0])
    gathered_elements = 0 if table is None else keys * size
    most_heads = max(1, TURN_ELEMENTS // max(own_heads * height * seen, gathered_elements))
    most_heads = 1 if split_k else most_heads
    tile_rows, tile_keys = min(tile[0], rows), min(tile[1], seen)
    how = SimpleNamespace(
        queries=queries, keys=keys, kv_heads=kv_heads, page=k.shape[2], is_causal=is_causal,
        is_masked=is_masked, window=window, hidden_pages=hidden_pages, hidden_keys=hidden_keys,
        turn_heads=max(n for n in range(1, min(runs, most_heads) + 1) if runs % n == 0),
        bands=bands_of(rows, height, keys, is_causal and is_triangle, window * is_triangle),
        split_k=split_k,
        first_tile=cube_tile(tile_rows, size, tile_keys, q.element_size()),
        second_tile=cube_tile(tile_rows, tile_keys, v_size, q.element_size()),
        score_tile=vector_tile(height, seen), out_tile=vector_tile(product_rows or height, v_size),
    )  # fmt: skip
    if table is None:
        kernel = dense_latent_kernel if v_in_k else dense_kernel
        stored = [cache.view(runs, 1, hidden + keys, -1) for cache in caches]
    else:
        kernel = paged_latent_kernel if v_in_k else paged_kernel
        stored = [cache.view(cache.shape[0] * kv_heads, -1) for cache in caches]
        stored.append(table.view(batches, 1, -1))
    kernel(
        q.view(runs, own_heads, rows, size), *stored, out.view(runs, own_heads, rows, v_size), how
    )
