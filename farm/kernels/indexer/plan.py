"""The sizes that follow from an indexer's tile. The kernel and its forecast both read them."""

from dataclasses import dataclass

from farm.device_sim import Profile, isa
from farm.device_sim.dtypes import DTYPES
from farm.kernels.handover import HALVES
from farm.kernels.sizes import Numbers, either, larger, padded, parts, smaller
from farm.ops.case import Case

_WORD_BYTES = 4  # of a score, and of an index
_BUFFER_SHARE = 4  # a slot of K takes this part of L1, and a slot of scores this part of UB


@dataclass(frozen=True)
class Plan:
    queries: Numbers  # of a task
    share: Numbers  # of those, for each vector core
    # With one query, each vector core takes a run of keys of its own. Otherwise they share one.
    runs: Numbers
    splits: Numbers
    tasks: Numbers
    keys: Numbers  # of a step, which the cube hands over at once
    loaded_keys: Numbers  # of those, in L1 at a time
    added_keys: Numbers  # and in UB at a time
    sorted_steps: Numbers  # from one sort to the next; below 1 if not even one has room
    length: Numbers  # of a query's row of candidates

    @classmethod
    def of(
        cls, case: Case, chip: Profile, queries: Numbers, keys: Numbers, splits: Numbers
    ) -> "Plan":
        batches, heads, all_queries, all_keys, head_size = case.shape
        top_k, unit = case.params["top_k"], isa.FRACTAL_ROWS
        queries, keys = smaller(queries, all_queries), smaller(keys, all_keys)
        share, steps = parts(queries, HALVES), parts(all_keys, keys)
        runs = either(queries == 1, smaller(HALVES, steps), 1)
        splits = smaller(splits, parts(steps, runs))

        def fitting_keys(buffer_bytes: int, key_bytes: int) -> Numbers:
            most = buffer_bytes // _BUFFER_SHARE // key_bytes
            return smaller(keys, max(unit, most // unit * unit))

        loaded = fitting_keys(chip.l1_bytes, head_size * DTYPES[case.dtype].size_bytes)
        added = fitting_keys(chip.ub_bytes, heads * _WORD_BYTES)
        # Beside the candidates, UB has two slots of scores, the weights twice, and a sort's result.
        others = 2 * (
            heads * padded(added, unit) + share * padded(heads, unit) + padded(top_k, unit)
        )
        room = (chip.ub_bytes - chip.ub_reserved_bytes) // _WORD_BYTES - others
        longest = smaller(isa.MOST_SORTED, room // (2 * share) // unit * unit)
        sorted_steps = smaller((longest - top_k) // keys, parts(steps, runs * splits))
        length = top_k + larger(1, sorted_steps) * keys
        tasks = batches * parts(all_queries, queries) * splits
        return cls(queries, share, runs, splits, tasks, keys, loaded, added, sorted_steps, length)
