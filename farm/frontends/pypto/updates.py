"""Finds the outputs that only stand for an input which the kernel has updated in place.

A model passes its cache as both the input and the output. A sweep has no such caller, so the trace
has to show which outputs these are.
"""

from collections.abc import Mapping, Sequence

from farm.frontends.pypto.graph import Operation, Storage


def updated_inputs(ops: Sequence[Operation], arguments: Mapping[Storage, str]) -> dict[int, int]:
    """For each such output, its input. Both are given by their place among the arguments."""
    numbered = [(number, *argument) for number, argument in enumerate(arguments.items())]
    return {
        output_number: input_number
        for input_number, source, input_role in numbered
        if input_role == "input" and source.last_write >= 0
        for output_number, output, output_role in numbered
        if output_role == "output" and output.shape == source.shape
        if _mirrors(output, source, ops)
    }


def _mirrors(output: Storage, source: Storage, ops: Sequence[Operation]) -> bool:
    """Whether the output equals the source whenever it is read, and at the end."""
    is_equal = False
    for op in sorted(ops, key=lambda op: op.order):
        if not is_equal and any(value.base is output for value in op.values):
            return False
        if op.target and op.target.base is output:
            moved = op.values[0]
            is_move = op.kind == "write" and op.function != "add" and op.target.is_whole
            if not (is_move and moved.base is source and moved.is_whole):
                return False
            is_equal = True
        elif op.target and op.target.memory is source.memory:
            is_equal = False
    return is_equal
