"""Kernels in PyPTO Pro. `way` picks one of several right ones, or plants a bug."""

import pypto_pro.language as pl

ROWS, WIDTH = 8, 512
LOST = 19  # the number of a piece in the middle of a long row


class Tiles:
    """Eight rows at a time, in float32. Each tile has its own mutex, which orders the pipes."""

    def __init__(self, dtype):
        self.dtype, self.address, self.mutex = dtype, 0, 0
        self.narrow, self.scratch = self.make(WIDTH, dtype), self.make()

    def make(self, width=WIDTH, dtype=pl.DT_FP32, rows=ROWS):
        layout = {"layout": pl.DN} if width == 1 else {}
        kind = pl.TileType(shape=[rows, width], dtype=dtype, **layout)
        tile = pl.make_tile_group(type=kind, addrs=self.address, mutex_ids=[self.mutex]).next()
        self.address, self.mutex = self.address + 4 * rows * width, self.mutex + 1
        return tile

    def load(self, tile, tensor, place):
        pl.load(tile if self.dtype == pl.DT_FP32 else self.narrow, tensor, place)
        if self.dtype != pl.DT_FP32:
            pl.cast(tile, self.narrow)

    def store(self, tensor, tile, place):
        if self.dtype != pl.DT_FP32:
            pl.cast(self.narrow, tile, mode=pl.RoundMode.CAST_RINT)
        pl.store(tensor, tile if self.dtype == pl.DT_FP32 else self.narrow, place)


def softmax(dtype, way):
    """It reads its rows in pieces: once for a running maximum and sum, or once for each."""

    @pl.jit
    def kernel(x, out):
        tiles = Tiles(dtype)
        piece, (peak, total, new, part) = tiles.make(), (tiles.make(1) for _ in range(4))
        starts = range(0, x.shape[1], WIDTH)

        def exponentials(place, shift):
            tiles.load(piece, x, place)
            pl.expand_sub(piece, piece, shift, dim=0)
            pl.exp(piece, piece)

        with pl.section_vector():
            for top in pl.range(0, x.shape[0], ROWS):
                pl.expands(peak, 0.0 if way in ("max_starts_at_zero", "no_max") else -3e38)
                pl.expands(total, 0.0)
                seen = {"two_passes": starts, "max_of_first_tile": starts[:1]}
                seen |= {"max_of_last_tile": starts[-1:], "no_max": []}
                for start in seen.get(way, []):
                    tiles.load(piece, x, [top, start])
                    pl.maximum(new, piece, tiles.scratch, dim=0)
                    pl.maximum(peak, peak, new)
                for start in starts:
                    if way not in seen:
                        tiles.load(piece, x, [top, start])
                        pl.maximum(new, piece, tiles.scratch, dim=0)
                        pl.maximum(new, new, peak)
                        pl.sub(part, peak, new)
                        pl.exp(part, part)
                        if way != "no_rescale":
                            pl.mul(total, total, part)
                        pl.muls(peak, new, 1.0)
                    if way != "loses_a_tile" or start != LOST * WIDTH:
                        exponentials([top, start], peak)
                        pl.sum(part, piece, tiles.scratch, dim=0)
                        pl.add(total, total, part)
                for start in starts:
                    exponentials([top, start], peak)
                    pl.expand_div(piece, piece, total, dim=0)
                    tiles.store(out, piece, [top, start])

    return kernel


def unit_rms(dtype, way):
    """An RMS norm with no gamma."""

    @pl.jit
    def kernel(x, out):
        tiles = Tiles(dtype)
        piece, total, part = tiles.make(), tiles.make(1), tiles.make(1)
        starts = range(0, x.shape[1], WIDTH)
        with pl.section_vector():
            for top in pl.range(0, x.shape[0], ROWS):
                if way != "keeps_the_last_sum" or not top:
                    pl.expands(total, 0.0)
                for start in starts[:1] if way == "first_tile_only" else starts:
                    if way != "loses_a_tile" or start != LOST * WIDTH:
                        tiles.load(piece, x, [top, start])
                        pl.mul(piece, piece, piece)
                        pl.sum(part, piece, tiles.scratch, dim=0)
                        pl.add(total, total, part)
                pl.muls(part, total, 1 / (WIDTH if way == "first_tile_only" else x.shape[1]))
                pl.add(part, part, 0.0 if way == "no_epsilon" else 1e-6)
                (pl.rsqrt if way == "multiplies" else pl.sqrt)(part, part)
                for start in starts:
                    tiles.load(piece, x, [top, start])
                    if way != "no_norm":
                        scale = pl.expand_mul if way == "multiplies" else pl.expand_div
                        scale(piece, piece, part, dim=0)
                    tiles.store(out, piece, [top, start])

    return kernel


def pointwise(dtype, way):
    @pl.jit
    def kernel(x, out):
        tiles = Tiles(dtype)
        piece, other = tiles.make(), tiles.make()
        with pl.section_vector():
            for top in pl.range(0, x.shape[0], ROWS):
                tiles.load(piece, x, [top, 0])
                pl.muls(other, piece, 1.0 if way == "overflows" else -1.0)
                pl.exp(other, other)
                if way == "overflows":
                    pl.mul(piece, piece, other)
                elif way == "clips":
                    pl.minimum(piece, piece, 8.0)
                pl.add(other, other, 1.0)
                pl.div(piece, piece, other)
                tiles.store(out, piece, [top, 0])

    return kernel


def update(dtype, way):
    @pl.jit
    def kernel(x, step, out):
        tiles = Tiles(dtype)
        piece, other = tiles.make(), tiles.make()
        with pl.section_vector():
            for top in pl.range(0, x.shape[0], ROWS):
                tiles.load(piece, x, [top, 0])
                tiles.load(other, step, [0 if way == "first_rows_only" else top, 0])
                pl.muls(other, other, {"no_update": 0.0, "subtracts": -1e-3}.get(way, 1e-3))
                pl.add(piece, piece, other)
                tiles.store(out, piece, [top, 0])

    return kernel
