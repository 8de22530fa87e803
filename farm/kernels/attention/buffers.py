"""The tiles that attention keeps in UB and in L1, and whether they leave room for direct paths."""

from farm.device_sim import Profile, TileSpec
from farm.kernels.attention.division import Division
from farm.ops.case import Case

SLOTS = 2  # for each tile that passes between a cube core and its vector cores
# A number for each row: its greatest score so far, its sum of weights, a scratch value, and the
# factors by which the last two steps' new maxima shrink all that came before.
COLUMNS = ("max", "sum", "piece", "old", "new")
_WRITTEN_BY_OTHERS = {"ub": ("scores", "product"), "l1": ("weights",)}


def ub_specs(case: Case, division: Division) -> list[TileSpec]:
    share, sizes = division.share, division.sizes
    by_key, by_band = (division.score_band, division.keys), (division.band, sizes.v_size)
    specs = [
        TileSpec("scores", by_key, "float32"),
        TileSpec("weights", by_key, case.dtype),
        TileSpec("product", by_band, "float32", streamed=division.band < share),
        TileSpec("total", (share, sizes.v_size), "float32", streamed=False),
        TileSpec("out", by_band, case.dtype, streamed=False),
        *(TileSpec(name, (share, 1), "float32", False, packed=True) for name in COLUMNS),
    ]
    if sizes.is_causal or (sizes.window and sizes.queries > 1):
        specs += [
            TileSpec("mask", by_key, "bool", streamed=False),
            TileSpec("key", by_key[1:], "float32", streamed=False),
        ]
    return specs


def l1_specs(case: Case, division: Division) -> list[TileSpec]:
    sizes = division.sizes
    return [
        TileSpec("q", (division.rows, sizes.head_size), case.dtype, streamed=False),
        TileSpec("k", (division.keys, sizes.head_size), case.dtype),
        TileSpec("v", (division.keys, sizes.v_size), case.dtype),
        TileSpec("weights", (division.rows, division.keys), case.dtype),
    ]


def passes_directly(case: Case, division: Division, profile: Profile) -> bool:
    """A 950's cores can write into each other's buffers, if those hold two of each such tile."""
    asked = case.params["buffers"]
    if not profile.is_950 or asked not in ("auto", SLOTS) or division.band < division.share:
        return False

    def fit(memory: str, specs: list[TileSpec]) -> bool:
        def slots(spec: TileSpec) -> int:
            is_doubled = spec.streamed and asked == SLOTS
            return SLOTS if is_doubled or spec.name in _WRITTEN_BY_OTHERS[memory] else 1

        needed_bytes = sum(slots(spec) * spec.slot_bytes(memory) for spec in specs)
        return needed_bytes <= profile.capacity_bytes(memory)

    q, k, v, weights = l1_specs(case, division)
    in_l1 = [q, k, k if division.sizes.has_v_in_k else v, weights]
    return fit("ub", ub_specs(case, division)) and fit("l1", in_l1)
