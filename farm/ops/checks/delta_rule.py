"""The check of the gated delta rule."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import sqrt

import torch

from farm.ops.checks.base import USUAL_TITLES, Check
from farm.ops.checks.hard_rows import LARGE_SCALE, TINY_SCALE, HardRows, RowKind, hard_rows
from farm.ops.checks.probe import Expected, Probe, Tolerance, Usual, typical_size

_NORM_EPSILON = 1e-6
_CHUNK_TOKENS = 64
_STATE_SPREAD = 0.25  # about where these inputs bring a state to
_DELTA_ROUNDINGS = 10  # a kernel may round the state and each operand of a product to the dtype
_DELTA_FLOAT32_STEPS = 32

_REPEATED_KEY = RowKind("a head whose tokens all have one key")
_FORGETFUL = RowKind("a head that forgets within a token")
_UNFADING = RowKind("a head that never forgets")
_LARGE_KEYS = RowKind(f"a head with large queries and keys (about {LARGE_SCALE:g})", LARGE_SCALE)
_TINY_KEYS = RowKind("a head whose queries and keys are tiny or zero", TINY_SCALE / 8)
_STRONG_DECAY = 8  # over a dozen tokens, its inverse overflows float32


class DeltaRuleCheck(Check):
    special_values = (0.0, -0.0)

    def make_telling(self, *inputs: torch.Tensor) -> None:
        """A state fades to about a third over a chunk, or over all the tokens if they are fewer.
        So both what it held and how it fades show in the results."""
        *_, g, beta, state = inputs
        g.abs_().mul_(-1.25 / self.spread / min(self.shape[2], _CHUNK_TOKENS))
        beta.copy_((beta / self.spread).sigmoid() * (beta != 0))
        state *= _STATE_SPREAD

    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        """What each token adds to the state depends on the tokens before it. Within a chunk, that
        is a triangular system of equations."""
        *by_token, state = inputs
        out, group = torch.empty_like(inputs[2]), self.shape[1] // inputs[0].shape[2]
        for first in range(0, self.shape[2], _CHUNK_TOKENS):
            chunk = slice(first, first + _CHUNK_TOKENS)
            q, k, v, g, beta = (tensor[:, chunk].transpose(1, 2) for tensor in by_token)
            q, k = (_unit_rows(tensor).repeat_interleave(group, 1) for tensor in (q, k))
            since, beta = g.cumsum(-1)[..., None], beta[..., None]
            decay = (since - since.mT).clamp(max=0).exp().tril()
            missed = beta * (v - since.exp() * (k @ state))
            changes = torch.linalg.solve_triangular(
                beta * decay * (k @ k.mT), missed, upper=False, unitriangular=True
            )
            read = since.exp() * (q @ state) + (decay * (q @ k.mT)) @ changes
            out[:, chunk] = read.transpose(1, 2) / sqrt(self.shape[3])
            state = (k.mT @ (decay[..., -1, :, None] * changes)).addcmul_(
                state, since[..., -1:, :].exp()
            )
        return [out, state]

    def _atols(self, slack: float = 1) -> Sequence[float]:
        """Of the result and of the state. Short keys put more of each value in each element."""
        size = self.spread * max(_STATE_SPREAD, 2 / sqrt(self.shape[3]))
        of_state = slack * size * max(self.epsilon(), _DELTA_FLOAT32_STEPS * self.step)
        return [_DELTA_ROUNDINGS * of_state / divisor for divisor in (sqrt(self.shape[3]), 1)]

    def usual_probe(self) -> Probe:
        self.make_telling(*(inputs := self.drawn_inputs()))
        results, title = (
            self.reference(*self.exact_inputs(inputs)),
            USUAL_TITLES[self.params["inputs"]],
        )
        expected = [
            Expected(out.name, values, [self._tolerance(atol)], title)
            for out, values, atol in zip(self.outputs, results, self._atols(), strict=True)
        ]
        return Probe(inputs, expected, title)

    def _tolerance(self, atol: float) -> Tolerance:
        return Tolerance(2 * self.epsilon(), atol, allows_half_steps=True)

    # In hard inputs, a row is one request's head of q and k, with the value heads that share it.

    def hard_probes(self, usual: Probe) -> Iterator[Probe]:
        if self.params["inputs"] != "normal":
            yield from self.with_ordinary_inputs().probes()
            return
        kinds = [_REPEATED_KEY, _FORGETFUL, _LARGE_KEYS, _TINY_KEYS, _UNFADING]
        batches, _, key_heads, _ = self.inputs[0].shape
        for rows in hard_rows(kinds, (batches, 1, key_heads, 1), 1, self.work_elements):
            inputs = self.hardened(rows, *usual.inputs)
            results, expected = self.reference(*self.exact_inputs(inputs)), []
            for old, values, atol, head_axis in zip(
                usual.expected, results, self._atols(slack=2), (2, 1), strict=True
            ):
                cause = partial(self._kind_behind, rows, head_axis)
                scale = Usual(typical_size(old.values), old.tolerances[0].atol)
                expected.append(Expected(old.name, values, [self._tolerance(atol)], cause, scale))
            yield Probe(inputs, expected, rows.title)

    def _kind_behind(self, rows: HardRows, head_axis: int, index: Sequence[int]) -> str:
        key_heads = rows.shape[2]
        row = index[0] * key_heads + index[head_axis] * key_heads // self.shape[1]
        return rows.kinds[row % len(rows.kinds)].name

    def hardened(self, rows: HardRows, *inputs: torch.Tensor) -> list[torch.Tensor]:
        q, k, v, g, beta, state = inputs

        def are(kind: RowKind) -> torch.Tensor:
            return rows.each(kind.__eq__).bool()

        def value_heads_are(kind: RowKind) -> torch.Tensor:
            return are(kind)[..., 0].repeat_interleave(self.shape[1] // k.shape[2], 2)

        q, k = rows.applied(q), torch.where(are(_REPEATED_KEY), k[:, :1], rows.applied(k))
        for tensor in (q, k):
            tensor[:, 1::4].masked_fill_(are(_TINY_KEYS), 0)
        g = torch.where(value_heads_are(_FORGETFUL), g - _STRONG_DECAY, g)
        return [q, k, v, g.masked_fill(value_heads_are(_UNFADING), 0), beta, state]


def _unit_rows(tensor: torch.Tensor) -> torch.Tensor:
    return tensor * (tensor.square().sum(-1, keepdim=True) + _NORM_EPSILON).rsqrt()
