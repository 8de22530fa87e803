"""Rewrites the vector cores' ops into those that the vector unit has, as the compiler does."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from farm.blocks import ir, layout
from farm.blocks.ir import Op, Region, Value
from farm.blocks.lanes import Lanes
from farm.blocks.rewriting import carried
from farm.blocks.simplify import is_uniform
from farm.blocks.writer import like

# The loop of a gather or a scatter works these out for one element, or one row, at a time.
_ON_SCALARS = (
    *("add", "sub", "mul", "div", "rem", "max", "min", "fmax", "fmin", "neg"),
    *("and", "or", "floor", "ceil", *ir.COMPARISONS),
)
_LONGEST_CHAIN = 32  # of such ops


def _wide_dtype(kind: str, x: Value, is_choice: bool) -> str:
    """What a reduction, a scan or a sort works in, if not in the tile's own dtype."""
    if x.dtype in ("int8", "uint8"):
        return "float16" if is_choice else "int32"
    is_sum = x.dtype == "float16" and kind == "reduce" and not is_choice
    return "float32" * (is_sum or x.dtype == "bfloat16")


class Expansion(Lanes):
    def run(self, region: Region) -> Region:
        self._functions: dict[Value, set[str]] = defaultdict(set)  # that are taken of each tile
        for op in region.walk():
            if op.function and op.operands:
                self._functions[op.operands[0]].add(op.function)
        return super().run(region)

    def rewrite_rest(self, op: Op) -> Sequence[Value]:
        if op.access:
            return self._access(op)
        if not any(x.shape for x in op.operands) or op.options.get("is_address"):
            return self.keep(op)
        if op.regions or op.kind == "send":
            # A loop that puts a tile together by slices starts from no filled tile.
            slots = carried(op) if op.kind == "for" else []
            blank = {first for _, (first, last) in slots if last.kind == "insert"}
            copy = self.copied(
                op, lambda x: self.new[x] if x in blank else self.filled(self.new[x])
            )
            return self.add(copy).results
        made = self._computing(op, [self.new[operand] for operand in op.operands])
        return [made] if made else self.keep(op)

    def _computing(self, op: Op, operands: list[Value]) -> Value | None:
        x = operands[0]
        if op.function in ("sin", "cos") and self._functions[op.operands[0]] >= {"sin", "cos"}:
            self._functions[op.operands[0]].remove(op.function)
            return self.computed(op.function, x, keeps_angles=True)
        if op.kind == "map":
            return self.computed(op.function, *operands)
        if op.kind == "cast":
            return self.converted(x, op.result.dtype, op.options["rounding"])
        if op.kind in ("reduce", "scan", "sort"):
            return self._along_axis(op, self.filled(x))
        if op.kind == "pick":
            return self._again(op, *map(self.filled, operands))
        if op.kind == "insert":
            whole = x if layout.is_pairing(op) else self.filled(x)
            return self._again(op, whole, *operands[1:])
        if op.kind not in ("reshape", "permute", "slice") or is_uniform(x) or not op.result.shape:
            return None
        if op.kind == "reshape":
            return self._reshaped(x, op.result.shape)
        view = self._again(op, *operands)
        return view if layout.keeps_rows(view) else self.copy(view)

    def _again(self, op: Op, *operands: Value, **options: bool) -> Value:
        return self.make(
            op.kind, op.result.dtype, op.result.shape, *operands, **op.options | options
        )

    def _reshaped(self, x: Value, shape: ir.Shape) -> Value:
        if x.op and layout.repeated_axes(x):
            x = self.filled(x)
        if layout.reshaped_strides(x.shape, layout.strides_of(x), shape) is None:
            x = self.copy(x)
        return self.reshape(x, shape)

    def _along_axis(self, op: Op, x: Value) -> Value:
        options, source = dict(op.options), op.operands[0].op
        if op.kind == "reduce" and source and source.kind == "reshape" and len(x.shape) == 1:
            options["has_rows"] = len(layout.squeezed(source.operands[0].shape)) > 1
        if f"arg{op.function}" in self._functions[op.operands[0]]:
            options["has_place"] = True
        is_place = op.function.startswith("arg")
        is_choice = is_place or op.kind == "sort" or op.function in ("max", "min")
        is_native = self.has_registers or (op.kind, op.function) == ("reduce", "xor")
        wide = "" if is_native else _wide_dtype(op.kind, x, is_choice)
        x = self.converted(x, wide or x.dtype)
        found = self.make(op.kind, "int32" if is_place else x.dtype, op.result.shape, x, **options)
        convert = self.cast if is_choice else self.converted
        return convert(found, op.result.dtype)

    def _access(self, op: Op) -> Sequence[Value]:
        access = op.access
        assert access
        if not op.shape:
            return self.keep(op)
        copy = op.mapped(self.new.__getitem__)
        assert copy.access
        made: dict[Value, Value] = {}
        indices, mask = access.indices and self._on_scalars(access.indices, made), access.mask
        if mask and indices and op.kind != "load":
            mask = self._on_scalars(mask, made)
        elif mask:
            mask = self.filled(self.new[mask])
        copy.access = replace(copy.access, indices=indices, mask=mask)
        copy.results = list(map(like, op.results))
        if op.kind != "load":
            copy.operands = [
                self._on_scalars(x, made) if indices else self.filled(self.new[x])
                for x in op.operands
            ]
        results = self.add(copy).results
        if op.kind != "load" or not mask:
            return results
        # The chip reads the whole tile, and only then chooses the lanes.
        other = next(iter(copy.operands), None) or self.constant(0, op.result.dtype, op.shape)
        return [self.computed("select", self.broadcast(mask, op.shape), copy.result, other)]

    def _on_scalars(self, old: Value, made: dict[Value, Value], depth: int = 0) -> Value:
        """A tile as such a loop computes it, so that its steps take no buffer."""
        op = old.op
        if not op or is_uniform(old) or depth > _LONGEST_CHAIN:
            return self.new[old]
        is_step = op.kind in ("cast", "iota") or (op.kind == "map" and op.function in _ON_SCALARS)
        keeps_axes = op.kind == "broadcast" or (
            op.kind == "reshape"
            and layout.squeezed(old.shape) == layout.squeezed(op.operands[0].shape)
        )
        if not (is_step or keeps_axes):
            return self.new[old]
        if old not in made:
            operands = [self._on_scalars(x, made, depth + 1) for x in op.operands]
            made[old] = self._again(op, *operands, **{"is_address": True} if is_step else {})
        return made[old]
