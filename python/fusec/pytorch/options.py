"""The `options` of torch.compile(backend="fusec")."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import torch

from fusec.errors import ArgumentError

_CHOICES = {
    "device": ("cuda", "emulator", "reference"),
    "precision": (None, "f32", "tf32", "ieee"),
    "strict": (False, True),
    "explain": (False, True),
    "cuda_graphs": (False, True),
}


@dataclass(frozen=True)
class Options:
    device: str = "cuda"
    precision: str | None = None
    """None follows PyTorch's TF32 switches."""
    strict: bool = False
    explain: bool = False
    cuda_graphs: bool = False

    @staticmethod
    def parse(given: Mapping[str, Any]) -> "Options":
        for name, value in given.items():
            if name not in _CHOICES:
                known = ", ".join(field.name for field in fields(Options))
                raise ArgumentError(f"fusec has no option {name!r}; it has {known}")
            if value not in _CHOICES[name]:
                expected = ", ".join(map(repr, _CHOICES[name]))
                raise ArgumentError(f"found {value!r} for '{name}', expected one of {expected}")
        return Options(**given)

    @property
    def device_type(self) -> str:
        """Of the tensors that fusec takes on."""
        return "cuda" if self.device == "cuda" else "cpu"

    def device_for(self, device: torch.device) -> str:
        return str(device) if self.device == "cuda" else self.device

    def precision_for(self, device: torch.device, product_kind: str | None) -> str:
        """Goes by the switch that PyTorch would. Without cuDNN, cuBLAS does its convolutions."""
        if self.precision or not product_kind:
            return self.precision or "f32"
        backends: Any = torch.backends
        if device.type == "cpu":
            switch = getattr(backends.mkldnn, product_kind) if backends.mkldnn.enabled else None
        elif product_kind == "conv" and backends.cudnn.enabled:
            switch = backends.cudnn.conv
        else:
            switch = backends.cuda.matmul
        return "tf32" if switch and switch.fp32_precision in ("tf32", "bf16") else "f32"
