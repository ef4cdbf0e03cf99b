"""`python -m bench shapes`."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

import fusec
from bench.rows import Row, Runner
from bench.timing import queued_median_ms

# Each has about 2 ** 27 elements in all. Half of them are odd.
ROWS = [(64,), (768,), (4096,), (32768,), (49,), (1001,), (4099,), (100003,)]
IMAGES = [(64, 112, 112), (256, 56, 56), (512, 28, 28), (32, 256, 256)]
IMAGES += [(96, 55, 55), (64, 127, 127), (160, 35, 35), (32, 149, 201)]
ELEMENTS = 1 << 27

# The code, which is PyTorch's too; its shapes; and the sides of its weights after the channels.
OPERATORS: list[tuple[str, Sequence[tuple[int, ...]], list[int] | None]] = [
    ("F.layer_norm(x, [{0}], w, w)", ROWS, []),
    ("F.softmax(x, 1)", ROWS, None),
    ("torch.sum(x, 1)", ROWS, None),
    ("torch.sum(x, 0)", ROWS, None),
    ("F.group_norm(x, 32, w, w)", IMAGES, []),
    ("F.max_pool2d(x, 3, 2, 1)", IMAGES, None),
    ("F.avg_pool2d(x, 2)", IMAGES, None),
    ("F.conv2d(x, w, padding=1, groups={0})", IMAGES, [1, 3, 3]),
]


def _in_pytorch(code: str, x: Tensor, w: Tensor | None = None) -> Tensor:
    result: Tensor = eval(code, {"torch": torch, "F": F, "x": x, "w": w})
    return result


class Shapes(Runner):
    """Times 64 norms, softmaxes, sums, pools and depthwise convolutions against the bandwidth."""

    def bf16(self) -> Iterator[Row]:
        for form, shapes, taps in OPERATORS:
            for sides in shapes if self.is_full else shapes[4:5]:
                count = ELEMENTS // math.prod(sides) if self.is_full else 2
                inputs = [torch.randn(count, *sides).bfloat16()]
                parameters = f"x: bf16[N, {', '.join(map(str, sides))}]"
                if taps is not None:
                    inputs.append(torch.randn(sides[0], *taps).bfloat16())
                    parameters += f", w: bf16{[sides[0], *taps]}"
                code = form.format(sides[0])
                spec = f"kernel k({parameters}) {{ return {code} }}"
                kernel = fusec.compile(spec, device=self.device)
                name, reference = f"{code} on {[count, *sides]}", partial(_in_pytorch, code)
                row = self.measure(name, kernel, inputs, reference, queued_median_ms)
                yield self.with_share(row, inputs[0].nbytes + kernel(*inputs).nbytes)


def main(arguments: list[str]) -> int:
    return Shapes.main(arguments, ["bf16"])
