"""A job's trials: each is counted once, and made only when its turn comes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import groupby
from operator import itemgetter

import numpy as np

from farm.devices.trial import Trial
from farm.jobs import identity, where
from farm.jobs.block import Block, Choice, Setting
from farm.jobs.cross_product import MAX_TRIALS, CrossProduct
from farm.ops.case import Case
from farm.ops.tile_forms import tile_text
from farm.source_kernels import kernel_for

Expansion = dict[CrossProduct, np.ndarray]  # each product, with the points that no earlier one has

_tile_text = lru_cache(maxsize=1 << 17)(tile_text)


def expand(blocks: Sequence[Block], seed: int) -> Expansion:
    """Raises InputError for a bad `where`, or for too many trials."""
    found: Expansion = {}
    total, kept = 0, Counter[int]()
    with where.sandbox() as connection:
        for block in blocks:
            product = CrossProduct(block, seed, connection)
            found[product] = product.points
            kept[block.sweep_index] += len(product.points)
            total += len(product.points)
            if total > MAX_TRIALS >= len(product.points):  # some may be counted twice
                found = _without_repeats(found)
                total = sum(map(len, found.values()))
            if total > MAX_TRIALS:
                raise block.file.error(
                    block.keys,
                    f"this brings the job to at least {total:,} trials; the limit is "
                    f"{MAX_TRIALS:,}, so narrow it with `where` or `sample`",
                )
    for block in blocks:
        if not kept[block.sweep_index]:
            raise where.keeps_nothing(block)
    return _without_repeats(found)


def _without_repeats(found: Expansion) -> Expansion:
    """Gives a trial that several products have to the first of them, or to a batch that has it."""
    if len(found) < 2:
        return found
    in_order = list(found)
    found = dict(sorted(found.items(), key=lambda item: not item[0].block.like.is_candidate))
    hashes = [chunk for product, points in found.items() for chunk in product.trial_hashes(points)]
    ends = np.cumsum([len(points) for points in found.values()])
    is_first = np.zeros(ends[-1], bool)
    is_first[np.unique(np.concatenate(hashes), return_index=True)[1]] = True
    masks = np.split(is_first, ends[:-1])
    firsts = dict(zip(found, masks, strict=True))
    return {product: found[product][firsts[product]] for product in in_order}


def trials_of(block: Block, choices: Iterable[Choice], seed: int) -> Iterator[Trial]:
    op, like = block.op, block.like

    @cache
    def circumstances(device: str, kernel: str, setting: Setting) -> str:
        runs = kernel_for(block.kernels[kernel], Case((), setting.dtype, setting.params))
        chip_digest = block.devices[device].digest
        chip_digest += block.devices[device].links_digest * op.is_communication
        return identity.circumstances(runs.digest, chip_digest, seed, block.rtol, block.atol)

    user = None if like.is_built_in else like
    baseline_order = block.natural_order if like.runs_as_written else None
    for (device, shape, setting), group in groupby(choices, itemgetter(0, 1, 2)):
        dtype, params = setting.dtype, setting.configuration_key
        problem = base = block.problem_id(device, shape, setting)
        if setting.base_key != setting.problem_key:
            base = identity.problem_id(device, op.name, shape, dtype, setting.base_key)
        for _, _, _, kernel, tile, order in group:
            text = _tile_text(tile)
            trial_id = base_trial_id = identity.trial_id(problem, kernel, text, order, params)
            if base != problem:
                base_trial_id = identity.trial_id(base, kernel, text, order, params)
            yield Trial(
                trial_id=trial_id,
                problem_id=problem,
                base_trial_id=base_trial_id,
                fingerprint=identity.fingerprint(trial_id, circumstances(device, kernel, setting)),
                sweep=block.label,
                device=device,
                op=op.name,
                kernel=kernel,
                case=Case(shape, dtype, setting.params, tile, order),
                seed=seed,
                rtol=block.rtol,
                atol=block.atol,
                timeout_s=block.timeout_s,
                user=user,
                as_written=not (tile or params) and order == baseline_order,
            )
