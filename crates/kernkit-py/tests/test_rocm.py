"""PyTorch for ROCm, which calls AMD's cards `cuda`."""

import pytest
import torch

from kernkit import _native


def test_a_tensor_on_an_amd_card_is_refused_unread(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(torch.version, "hip", "7.1")
    rocm = _native.Framework.torch(torch, None)

    class OnCard(torch.Tensor):
        is_cuda = True

        def get_device(self) -> int:
            return 0

    a = torch.ones(2, 2)
    with pytest.raises(ValueError, match="`b` is on an AMD GPU"):
        _native.gemm(rocm, "a@b", {"a": a, "b": a.as_subclass(OnCard)}, None, None, False)
    (d,) = _native.gemm(rocm, "a@a", {"a": a}, None, None, False)
    assert d.tolist() == [[2, 2], [2, 2]]
