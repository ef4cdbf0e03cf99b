"""Trains the model of schnet.fuse on forces, which takes second derivatives.

Usage: python train.py [cuda | emulator | reference] [STEPS]
"""

import math
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import fusec

FEATURES, RADIAL, LAYERS, ELEMENTS, CUTOFF = 64, 32, 2, 4, 3.0


def shifted_softplus(x: Tensor) -> Tensor:
    return F.softplus(x) - math.log(2)


def envelope(d: Tensor) -> Tensor:
    return torch.where(d < CUTOFF, 0.5 * (torch.cos(math.pi * d / CUTOFF) + 1), 0)


def lengths(positions: Tensor, sender: Tensor, receiver: Tensor) -> Tensor:
    d: Tensor = torch.linalg.vector_norm(positions[sender] - positions[receiver], dim=-1)
    return d[:, None]


class SchNet(nn.Module):
    """Its parameters are the spec's last five, in their order."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(ELEMENTS, FEATURES))
        self.radial = nn.Parameter(torch.randn(LAYERS, FEATURES, RADIAL) / RADIAL**0.5)
        self.dense = nn.Parameter(torch.randn(LAYERS, 4, FEATURES, FEATURES) / FEATURES**0.5)
        self.biases = nn.Parameter(torch.randn(LAYERS, 4, FEATURES) / 10)
        self.readout = nn.Parameter(torch.randn(FEATURES) / FEATURES**0.5)

    def forward(
        self, positions: Tensor, species: Tensor, sender: Tensor, receiver: Tensor
    ) -> Tensor:
        d = lengths(positions, sender, receiver)
        centres = torch.linspace(0, CUTOFF, RADIAL, device=d.device)
        basis = torch.exp(-0.5 * ((d - centres) * ((RADIAL - 1) / CUTOFF)) ** 2)
        h = F.embedding(species, self.table)
        for layer in range(LAYERS):
            dense, biases = self.dense[layer], self.biases[layer]
            hidden = shifted_softplus(F.linear(basis, self.radial[layer], biases[0]))
            filters = F.linear(hidden, dense[0], biases[1])
            messages = F.linear(h, dense[1])[sender] * filters * envelope(d)
            arrived = torch.zeros_like(h).index_add(0, receiver, messages)
            hidden = shifted_softplus(F.linear(arrived, dense[2], biases[2]))
            h = h + F.linear(hidden, dense[3], biases[3])
        repulsion = (torch.exp(2 - 3 * d) * envelope(d)).sum()
        return (shifted_softplus(h) * self.readout).sum() + repulsion


def morse(positions: Tensor, species: Tensor, sender: Tensor, receiver: Tensor) -> Tensor:
    """The potential to be learnt."""
    d = lengths(positions, sender, receiver)
    return (((1 - torch.exp(1.6 - d)) ** 2 - 1) * envelope(d)).sum()


def cluster(side: int) -> list[Tensor]:
    """A shaken cube of atoms: their positions, species and neighbour list."""
    grid = torch.cartesian_prod(*[torch.arange(side)] * 3)
    positions = 1.5 * grid + 0.15 * torch.randn(grid.shape)
    near = (torch.cdist(positions, positions) < CUTOFF).fill_diagonal_(False)
    receiver, sender = near.nonzero().T.int()
    return [positions, torch.randint(ELEMENTS, (len(grid),)).int(), sender, receiver]


def forces_of(energy: Callable[..., Tensor], positions: Tensor, *rest: Tensor) -> Tensor:
    positions = positions.detach().requires_grad_()
    return -torch.autograd.grad(energy(positions, *rest), positions, create_graph=True)[0]


def main(device: str, steps: int) -> None:
    torch.manual_seed(0)
    torch.set_default_device("cuda" if device == "cuda" else "cpu")
    model, atoms = SchNet(), cluster(12 if device == "cuda" else 3)
    wanted = forces_of(morse, *atoms).detach()
    compiled = torch.compile(model, backend="fusec", options={"device": device, "strict": True})
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-3)
    for step in range(steps):
        loss = F.mse_loss(forces_of(compiled, *atoms), wanted)
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        if step % 20 == 0 or step == steps - 1:
            print(f"step {step}: loss {loss.item():.5f}")

    # The spec takes the trained weights as they are.
    schnet = fusec.load(Path(__file__).with_name("schnet.fuse"), kernel="schnet", device=device)
    with torch.no_grad():
        energy, forces = schnet(*atoms, *model.parameters())
    torch.testing.assert_close(energy, model(*atoms), rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(forces, forces_of(model, *atoms), rtol=1e-4, atol=1e-4)
    print("the spec gives the trained model's energy and forces")


if __name__ == "__main__":
    usual = "cuda" if torch.cuda.is_available() else "reference"
    main(
        sys.argv[1] if len(sys.argv) > 1 else usual, int(sys.argv[2]) if len(sys.argv) > 2 else 100
    )
