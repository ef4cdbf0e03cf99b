"""Calls a spec on tensors, compiles a PyTorch model, and exports the model as a spec.

Usage: python three_ways.py [cuda | emulator | reference]
"""

import sys

import torch
from torch import nn

import fusec

SPEC = """
kernel swiglu(x: f32[..., K], scale: f32) {
  gate, value = chunk(x, 2, dim=-1)
  return scale * silu(gate) * value
}
"""


def main(device: str) -> None:
    torch.set_default_device("cuda" if device == "cuda" else "cpu")
    torch.set_grad_enabled(False)
    # The backend follows PyTorch's switches, and these allow TF32 in convolutions by default.
    torch.backends.cudnn.allow_tf32 = False

    swiglu = fusec.compile(SPEC, device=device, K=64)
    x = torch.randn(5, 64)
    torch.testing.assert_close(swiglu(x, 0.5), 0.5 * nn.functional.silu(x[:, :32]) * x[:, 32:])

    model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.GELU(), nn.AdaptiveAvgPool2d(1))
    images = torch.randn(2, 8, 12, 12)
    compiled = torch.compile(model, backend="fusec", options={"device": device, "strict": True})
    torch.testing.assert_close(compiled(images), model(images))

    # Saved in a file, this is what `fusec model.fuse -o model.cu` takes.
    print(fusec.export(model, [images], name="pooled_features"), end="")


if __name__ == "__main__":
    usual = "cuda" if torch.cuda.is_available() else "emulator"
    main(sys.argv[1] if len(sys.argv) > 1 else usual)
