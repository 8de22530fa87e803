"""What PyPTO's compiler refuses. Each verdict here is the one that PyPTO 0.2.0 gave."""

import pytest
import torch

from farm.device_sim import RuleViolation


def test_what_only_some_versions_refuse_is_a_note_unless_every_version_is_needed(agrees):
    x = torch.ones(8, 32).half()

    def totals(**call):
        return agrees(lambda x: x.sum(1, True), x.sum(1, True), x, **call)

    (note,) = totals().program.warnings
    assert note.startswith(f"{__file__}:") and "after 0.2.0 refuse a sum of DT_FP16" in note
    with pytest.raises(RuleViolation, match="a sum of DT_FP16"):
        totals(needs_every_version=True)
