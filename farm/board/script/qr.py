"""The check of QR, which has several right answers and so no reference."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch

from farm.ops.checks.qr import qr_verdict


class QrCheck:
    """It takes the arguments of any other check, and factors one set of random matrices."""

    def __init__(self, op: str, shape: Sequence[int], dtype: str, *_: Any) -> None:
        chance = torch.Generator().manual_seed(0)
        self._a = torch.randn(*shape, dtype=getattr(torch, dtype), generator=chance)

    def probes(self) -> list[SimpleNamespace]:
        return [SimpleNamespace(inputs=[self._a])]

    def fault(
        self, probe: Any, factors: Sequence[torch.Tensor], rtol: float | None, atol: float | None
    ) -> str | None:
        return qr_verdict(self._a.numpy(), [each.numpy() for each in factors], rtol, atol).fault
