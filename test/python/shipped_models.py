"""Three kinds of model that people ship, and the calls that their packages must answer."""

from dataclasses import dataclass

import torch
import torchvision
from torch import nn
from torch.export import Dim
from torch.nn import functional as F


@dataclass
class Shipment:
    model: nn.Module
    example: list
    calls: list
    """Each is the inputs, and the launcher's open sizes. They follow each other."""
    dynamic_shapes: object = None


def with_statistics(model):
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.running_mean.normal_(0, 0.2)
            norm.running_var.uniform_(0.5, 2)
    return model.eval().requires_grad_(False)


def resnet18(side):
    calls = [([torch.randn(batch, 3, side, side)], [batch]) for batch in (1, 3)]
    example = [torch.ones(2, 3, side, side)]
    return Shipment(with_statistics(torchvision.models.resnet18()), example, calls)


class UNet(nn.Module):
    def __init__(self, width):
        super().__init__()

        def stage(before, after):
            conv = nn.Conv2d(before, after, 3, padding=1, bias=False)
            return nn.Sequential(conv, nn.BatchNorm2d(after), nn.ReLU(inplace=True))

        self.first, self.second = stage(3, width), stage(width, 2 * width)
        self.bottom = stage(2 * width, 2 * width)
        self.up = nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        self.third, self.head = stage(3 * width, width), nn.Conv2d(2 * width, 2, 1)

    def forward(self, pixels):
        fine = self.first(pixels.permute(0, 3, 1, 2).float() / 255)
        middle = self.second(F.max_pool2d(fine, 2))
        up = self.up(self.bottom(F.max_pool2d(middle, 2)))
        # An odd side has lost a pixel on the way down.
        up = F.pad(up, [0, middle.shape[3] - up.shape[3], 0, middle.shape[2] - up.shape[2]])
        up = F.interpolate(self.third(torch.cat([middle, up], 1)), size=fine.shape[2:])
        return self.head(torch.cat([fine, up], 1))


def unet(width):
    def pixels(*sizes):
        return torch.randint(256, (*sizes, 3), dtype=torch.uint8)

    calls = [([pixels(*sizes)], list(sizes)) for sizes in [(1, 16, 24), (2, 13, 19)]]
    axes = {"pixels": {0: Dim("N"), 1: Dim("H"), 2: Dim("W")}}
    return Shipment(with_statistics(UNet(width)), [pixels(2, 32, 48)], calls, axes)


class Layer(nn.Module):
    def __init__(self, width, heads, length):
        super().__init__()
        self.before, self.between = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        for name in "keys", "values":
            self.register_buffer(name, torch.zeros(1, heads, length, width // heads))

    def forward(self, x, positions):
        _, heads, length, _ = self.keys.shape
        q, k, v = self.qkv(self.before(x)).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        self.keys[:, :, positions] = k
        self.values.index_copy_(2, positions, v)
        seen = torch.arange(length, device=x.device) <= positions[:, None]
        mixed = F.scaled_dot_product_attention(q, self.keys, self.values, seen)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.silu(self.up(self.between(x))))


class Decoder(nn.Module):
    def __init__(self, width, depth):
        super().__init__()
        self.words, self.places = nn.Embedding(50, width), nn.Embedding(16, width)
        self.layers = nn.ModuleList(Layer(width, 2, 16) for _ in range(depth))
        self.register_buffer("length", torch.tensor(0))

    def forward(self, tokens):
        positions = self.length + torch.arange(tokens.shape[1], device=tokens.device)
        self.length += tokens.shape[1]
        x = self.words(tokens) + self.places(positions)
        for layer in self.layers:
            x = layer(x, positions)
        return F.linear(x[:, -1], self.words.weight)


def decoder(width, depth):
    calls = [([torch.randint(50, (1, 1))], []) for _ in range(3)]
    return Shipment(Decoder(width, depth).requires_grad_(False), calls[0][0], calls)
