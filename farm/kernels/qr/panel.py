"""The vector unit's part of blocked QR: one panel, held transposed in UB, a column at a time."""

from collections.abc import Iterator

from farm.device_sim import Builder, TileSpec, View, minimum, rules
from farm.device_sim.scalars import Int, round_up

_SCRATCH_ELEMENTS = 8192  # products are formed in pieces, which leaves UB to the panel
_BLOCK = rules.block_elements("float32")
_NUMBERS = ("alpha", "beta", "largest", "scale", "squares", "factor", "spare")


def factor_panel(
    builder: Builder, work: View, reflectors: View, triangles: View, first: Int, width: Int
) -> None:
    """For each matrix: R's diagonal block goes back to `work`, and V and T to their workspaces."""
    batches, m, _ = work.shape
    assert isinstance(m, int) and isinstance(triangles.shape[2], int)
    panel = _Panel(builder, triangles.shape[2], m, width, m - first)
    for matrix in builder.tasks(batches):
        panel.load(work.window((matrix, first, first), (m - first, width)))
        for j in builder.loop(width):
            panel.make_reflector(j)
            panel.apply_reflector(j)
        builder.copy(work.window((matrix, first, first), panel.r.shape), panel.r)
        builder.copy(reflectors.window((matrix, first, first), panel.vt.shape), panel.vt)
        builder.copy(triangles.window((matrix, first, 0), panel.t.shape), panel.t)


class _Panel:
    """Row j of `vt` starts as the panel's column j, and ends as its reflector."""

    def __init__(self, builder: Builder, most: int, m: int, width: Int, height: Int) -> None:
        self._builder, self._width, self._height = builder, width, height
        self._padded = round_up(most, _BLOCK)
        piece = _SCRATCH_ELEMENTS // self._padded // _BLOCK * _BLOCK
        self._piece = max(self._padded, min(round_up(m, _BLOCK), piece))
        specs = [
            TileSpec("panel", (most, m), "float32", False),
            TileSpec("scratch", (self._padded, self._piece), "float32", False),
            *(TileSpec(name, (most, most), "float32", False) for name in ("r", "t")),
            *(TileSpec(name, (most, 1), "float32", False, True) for name in ("dots", "part")),
            TileSpec("numbers", (len(_NUMBERS), 1), "float32", False),
            TileSpec("flags", (2, 1), "float32", False),
        ]
        vt, scratch, r, t, dots, part, numbers, flags = builder.buffers("ub", specs, 1)
        self.vt = vt.current((width, height))
        self.r, self.t = r.current((width, width)), t.current((width, width))
        self._scratch = scratch.current()
        self._dots, self._part = dots.current((width, 1)), part.current((width, 1))
        self._numbers = [_element(numbers.current(), at, 0) for at in range(len(_NUMBERS))]
        self._flags = [_element(flags.current(), at, 0) for at in range(2)]

    def _pieces(self, size: int) -> Iterator[tuple[Int, Int]]:
        for start in self._builder.loop(0, self._height, size):
            yield start, minimum(size, self._height - start)

    def load(self, columns: View) -> None:
        builder = self._builder
        for start, length in self._pieces(self._piece):
            rows = self._scratch.restride((length, self._width), (self._padded, 1), 0)
            builder.copy(rows, columns.window((start, 0), rows.shape))
            to = self.vt.window((0, start), (self._width, length))
            builder.vector("copy", to, rows.transpose())
        builder.vector("copy", self.r, 0.0)
        builder.vector("copy", self.t, 0.0)

    def make_reflector(self, j: Int) -> None:
        """Turn column j into its reflector, fill R's column j, and put -tau on T's diagonal."""
        vector, v = self._builder.vector, self.vt.window((j, 0), (1, self._height))
        alpha, beta, largest, scale, squares, factor, spare = self._numbers
        reflected, negative = self._flags
        head, diagonal = self.vt.window((j, 0), (1, j + 1)), _element(self.r, j, j)
        vector("copy", self.r.window((0, j), (j + 1, 1)).transpose(), head)
        vector("copy", head, 0.0)
        # Squares of the entries themselves could overflow or vanish.
        self._fold("max", largest, v)
        vector("lt", reflected, 0.0, largest)  # else the column is finished as it stands
        vector("abs", scale, diagonal)
        vector("max", scale, scale, largest)
        vector("select", scale, reflected, scale, 1.0)
        vector("div", v, v, scale)
        vector("div", alpha, diagonal, scale)
        self._fold("sum", squares, v)
        vector("mul", beta, alpha, alpha)
        vector("add", beta, beta, squares)
        vector("sqrt", beta, beta)
        vector("neg", spare, beta)
        vector("lt", negative, alpha, 0.0)
        vector("select", beta, negative, beta, spare)  # so that alpha - beta does not cancel
        vector("sub", spare, alpha, beta)
        vector("div", factor, spare, beta)
        vector("select", factor, reflected, factor, 0.0)
        vector("select", spare, reflected, spare, 1.0)
        vector("div", v, v, spare)
        vector("copy", _element(self.vt, j, j), 1.0)
        vector("mul", beta, beta, scale)
        vector("select", diagonal, reflected, beta, diagonal)
        vector("copy", _element(self.t, j, j), factor)

    def _fold(self, function: str, to: View, v: View) -> None:
        """The `max` of the magnitudes, or the `sum` of the squares."""
        builder, part = self._builder, _element(self._part, 0, 0)
        builder.vector("copy", to, 0.0)
        for start, length in self._pieces(self._padded * self._piece):
            piece = v.window((0, start), (1, length))
            terms = self._scratch.restride((1, length), (0, 1), 0)
            if function == "max":
                builder.vector("abs", terms, piece)
            else:
                builder.vector("mul", terms, piece, piece)
            builder.reduce(function, part, terms, -1)
            builder.vector("max" if function == "max" else "add", to, to, part)

    def apply_reflector(self, j: Int) -> None:
        """Reflector j's products with earlier rows extend T. Those with later rows update them."""
        builder, vector, dots = self._builder, self._builder.vector, self._dots
        vector("copy", dots, 0.0)
        for start, length in self._pieces(self._piece):
            terms = self._scratch.window((0, 0), (self._width, length))
            v = self.vt.window((j, start), (1, length))
            vector("mul", terms, self.vt.window((0, start), terms.shape), v)
            builder.reduce("sum", self._part, terms, -1)
            vector("add", dots, dots, self._part)
        vector("mul", dots, dots, _element(self.t, j, j))
        with builder.when(j > 0):
            terms = self._scratch.window((0, 0), (j, j))
            earlier = dots.window((0, 0), (j, 1)).transpose()
            vector("mul", terms, self.t.window((0, 0), (j, j)), earlier)
            builder.reduce("sum", self.t.window((0, j), (j, 1)), terms, -1)
        later = self._width - j - 1
        with builder.when(later > 0):
            for start, length in self._pieces(self._piece):
                terms = self._scratch.window((0, 0), (later, length))
                rows = self.vt.window((j + 1, start), terms.shape)
                v = self.vt.window((j, start), (1, length))
                vector("mul", terms, v, dots.window((j + 1, 0), (later, 1)))
                vector("add", rows, rows, terms)


def _element(tile: View, row: Int, column: Int) -> View:
    return tile.window((row, column), (1, 1))
