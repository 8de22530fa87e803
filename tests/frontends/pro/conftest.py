import pytest
import torch

from farm.frontends import pro as pl
from farm.frontends import session


@pytest.fixture(autouse=True)
def _fresh_start(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(session, "_chosen", None)
    monkeypatch.setattr(session, "hazards", "fail")


@pytest.fixture
def tile():
    """A tile with a mutex, whose number also gives it 16 KiB of its own in UB or L1."""

    def tile(slot, shape, dtype=pl.DT_FP32, space=pl.MemorySpace.Vec, address=None, **options):
        kind = pl.TileType(shape=shape, dtype=dtype, target_memory=space, **options)
        if address is None:
            address = slot * 0x4000 if space in (pl.MemorySpace.Vec, pl.MemorySpace.Mat) else 0
        return pl.make_tile_group(type=kind, addrs=address, mutex_ids=[slot]).next()

    return tile


@pytest.fixture
def apply(tile):
    """`out = operation(*inputs)`, each a single tile."""

    def apply(operation, *tensors):
        @pl.jit
        def kernel(x, y, out):
            a, b, result = (tile(slot, t.shape, t.dtype) for slot, t in enumerate((x, y, out)))
            pl.load(a, x, [0, 0])
            pl.load(b, y, [0, 0])
            operation(result, a, b)
            pl.store(out, result, [0, 0])

        kernel(*tensors)
        return tensors[-1]

    return apply
