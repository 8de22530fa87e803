"""The indexer of sparse attention, which picks the keys that each query will attend to."""

from farm.base.errors import InputError
from farm.device_sim import isa
from farm.ops.attention.dot_product import CAUSAL
from farm.ops.base import Op
from farm.ops.case import Case, Operand
from farm.ops.params import COMMON_GIVENS, Param, by_name, whole_number
from farm.ops.vector.vector_op import FLOATS

MAX_TOP_K = isa.MOST_SORTED // 2  # one sort must take two lists of the best keys


def scored_pairs(case: Case) -> int:
    """The pairs of a query and a key that it sees."""
    batches, _, queries, keys, _ = case.shape
    later = queries * (queries - 1) // 2 if case.params["causal"] else 0
    return batches * (queries * keys - later)


class Indexer(Op):
    name = "indexer"
    summary = (
        "each query's top_k keys by the sum over heads of weights * relu(q @ k.T), in any order; "
        "a shape is batch, heads, query length, key length, d"
    )
    dtypes = FLOATS
    ranks = range(5, 6)
    family = "indexer"
    problem_params = by_name(
        *COMMON_GIVENS,
        Param(
            "top_k",
            2048,
            whole_number(1, MAX_TOP_K),
            "indices for each query; if it sees fewer keys, the spare ones are -1",
            of_problem=True,
        ),
        CAUSAL,
    )
    check_name = "farm.ops.checks.indexer:IndexerCheck"
    scratch_copies = 1

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return ("batch", "heads", "queries", "keys", "head_size")

    def validate(self, case: Case) -> None:
        super().validate(case)
        if case.params["causal"] and case.shape[2] > case.shape[3]:
            raise InputError(
                f"a causal indexer needs at least as many keys as queries, not {list(case.shape)}"
            )

    def inputs(self, case: Case) -> list[Operand]:
        """All heads share the keys, so a query's heads lie together."""
        batches, heads, queries, keys, head_size = case.shape
        return [
            Operand("q", (batches, queries, heads, head_size), case.dtype),
            Operand("k", (batches, keys, head_size), case.dtype),
            Operand("weights", (batches, queries, heads), case.dtype),
        ]

    def outputs(self, case: Case) -> list[Operand]:
        return [Operand("indices", (case.shape[0], case.shape[2], case.params["top_k"]), "int32")]

    def flops(self, case: Case) -> int:
        """Only the product counts, over the scores that are not masked."""
        return 2 * scored_pairs(case) * case.shape[1] * case.shape[4]

    def verification_bytes(self, case: Case) -> int:
        """The check keeps a byte for each query and key, and works on a query's scores at least."""
        batches, heads, queries, keys, _ = case.shape
        return super().verification_bytes(case) + keys * (batches * queries + 2 * 8 * heads)


INDEXER = Indexer()
OPS = (INDEXER,)
