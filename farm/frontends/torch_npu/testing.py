"""`torch_npu.testing`: the base class of tests that are written for `unittest`."""

import unittest
from typing import Any, NoReturn

import torch

from farm.frontends.tracing.unknown_names import Namespace, unknown_name


class TestCase(unittest.TestCase):
    def assertEqual(self, first: Any, second: Any, msg: Any = None, prec: float = 1e-5) -> None:
        if not (torch.is_tensor(first) or torch.is_tensor(second)):
            return super().assertEqual(first, second, msg)
        x, y = (torch.as_tensor(each).detach().cpu().double() for each in (first, second))
        torch.testing.assert_close(x, y, rtol=0, atol=prec, equal_nan=True, msg=msg)

    def assertRtolEqual(self, x: Any, y: Any, prec: float = 1e-4, prec16: float = 1e-3) -> None:
        """A precision bounds both an element's error and the share of elements that exceed it."""
        if isinstance(x, list | tuple):
            for pair in zip(x, y, strict=True):
                self.assertRtolEqual(pair[0], pair[1], prec, prec16)
            return
        x, y = (torch.as_tensor(each).detach().cpu() for each in (x, y))
        self.assertEqual((x.shape, x.dtype), (y.shape, y.dtype))
        bound = prec16 if x.dtype in (torch.float16, torch.bfloat16) else prec
        x, y = x.double(), y.double()
        allowed = bound * torch.maximum(x.abs(), y.abs()).nan_to_num(posinf=0).clamp(min=1)
        is_close = ((x - y).abs() <= allowed) | (x == y) | (x.isnan() & y.isnan())
        wrong = int((~is_close).sum())
        if wrong > bound * x.numel():
            self.fail(f"{wrong} of {x.numel()} elements differ by more than {bound}")


testcase = Namespace("torch_npu.testing.testcase", TestCase=TestCase, run_tests=unittest.main)


def __getattr__(name: str) -> NoReturn:
    raise unknown_name("torch_npu.testing", name)
