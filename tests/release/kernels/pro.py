import pypto_pro.language as pl


def make_add(tile):
    rows, columns = tile
    matrix = pl.Tensor[[pl.DYNAMIC, pl.DYNAMIC], pl.DT_FP32]

    @pl.jit
    def add(x: matrix, y: matrix, out: matrix):
        piece = pl.TileType(shape=[rows, columns], dtype=pl.DT_FP32)
        lefts = pl.make_tile_group(type=piece, addrs=0, mutex_ids=[0])
        rights = pl.make_tile_group(type=piece, addrs=4 * rows * columns, mutex_ids=[1])
        with pl.section_vector():
            for row in pl.range(pl.get_block_idx(), x.shape[0] // rows, pl.get_block_num()):
                for left in pl.range(0, x.shape[1], columns):
                    a, b = lefts.next(), rights.next()
                    pl.load(a, x, [row * rows, left])
                    pl.load(b, y, [row * rows, left])
                    pl.add(a, a, b)
                    pl.store(out, a, [row * rows, left])

    return add
