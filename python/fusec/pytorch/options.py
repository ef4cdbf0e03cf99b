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
}


@dataclass(frozen=True)
class Options:
    device: str = "cuda"
    precision: str | None = None
    """None follows PyTorch's TF32 switches."""
    strict: bool = False
    explain: bool = False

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

    def tf32_switch(self, device: torch.device, product_kind: str | None) -> Any:
        """What has the `fp32_precision` that PyTorch would go by, if anything does."""
        if self.precision or not product_kind:
            return None
        backends: Any = torch.backends
        if device.type == "cpu":
            return getattr(backends.mkldnn, product_kind)
        return backends.cudnn.conv if product_kind == "conv" else backends.cuda.matmul
