"""Runs one expression in both PyTorch and fusec, and compares what they give."""

import math
import re
import subprocess
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from batch import Batch
from torch import Tensor

from bench.accuracy import PRECISIONS, judge

TYPE_NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
INTEGERS = {torch.bool: "bool", torch.uint8: "u8", torch.int8: "i8"}
INTEGERS |= {torch.int32: "i32", torch.int64: "i64"}
TYPE_NAMES |= INTEGERS
TYPES = {name: dtype for dtype, name in TYPE_NAMES.items()}
SCOPE = {"torch": torch, "F": torch.nn.functional, "inf": math.inf, "nan": math.nan, "pi": math.pi}
SCOPE["math"] = math


def type_name(dtype):
    """Types that the language lacks keep PyTorch's name."""
    return TYPE_NAMES.get(dtype, str(dtype))


@dataclass(frozen=True)
class Sample:
    code: str
    """An expression that means the same in Python and in a spec."""
    tensors: dict[str, Tensor]
    """Those whose names start with `running_` are `mut` parameters."""
    shapes: dict[str, str] = field(default_factory=dict)
    """What a parameter declares after its element type, if not its tensor's shape in numbers."""
    python: Callable[..., object] | None = None
    """Stands in for `code` in PyTorch."""

    @property
    def updated(self):
        return [name for name in self.tensors if name.startswith("running_")]

    @property
    def open_names(self):
        return set(re.findall(r"\b[A-Z]\w*", " ".join(self.shapes.values())))

    @property
    def spec(self):
        parameters = [
            f"{'mut ' * (name in self.updated)}{name}: {type_name(tensor.dtype)}"
            + self.shapes.get(name, str(list(tensor.shape)))
            for name, tensor in self.tensors.items()
        ]
        return f"kernel sample({', '.join(parameters)}) {{\n  return {self.code}\n}}\n"

    def __str__(self):
        return f"{self.spec}on {[list(tensor.shape) for tensor in self.tensors.values()]}"

    def cast(self, dtype):
        return replace(self, tensors={n: t.to(dtype) for n, t in self.tensors.items()})

    def in_pytorch(self, exact):
        """The results, then the updated tensors. `exact` computes in float64."""
        tensors = {
            name: tensor.to(torch.float64 if exact and tensor.is_floating_point() else tensor.dtype)
            .detach()
            .clone()
            for name, tensor in self.tensors.items()
        }
        torch.set_default_dtype(torch.float64 if exact else torch.float32)
        try:
            results = self.python(**tensors) if self.python else eval(self.code, SCOPE | tensors)
        finally:
            torch.set_default_dtype(torch.float32)
        results = list(results) if isinstance(results, tuple | list) else [results]
        return results + [tensors[name] for name in self.updated]


def sample(code, **shapes):
    """On signed random tensors. A shape is a list, or a tensor to take as it is."""
    generator = torch.Generator().manual_seed(zlib.crc32(code.encode()))
    tensors = {
        name: shape if isinstance(shape, Tensor) else torch.randn(shape, generator=generator)
        for name, shape in shapes.items()
    }
    if "running_var" in tensors:
        tensors["running_var"] = tensors["running_var"].abs() + 0.1
    return Sample(code, tensors)


class RefusedError(Exception):
    """fusec said what is wrong with the spec or its inputs."""


@dataclass(frozen=True)
class Runner:
    fusec: Path
    folder: Path
    device: str
    share: float
    """Of the samples that run on `device`. Ten times as many compile; all are interpreted."""
    batch: Batch

    def call(self, sample, *arguments):
        done = subprocess.run(
            [self.fusec, *arguments],
            input=sample.spec,
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=False,
        )
        return self.output(sample, done)

    @staticmethod
    def output(sample, done):
        if done.returncode == 1 and not re.search("internal|check against", done.stderr):
            raise RefusedError(done.stderr)
        assert done.returncode == 0, f"{sample}\n{done.stdout}{done.stderr}"
        return done.stdout

    def run(self, sample, count, device, *options):
        """`count` results and then the updated tensors, each with the type that fusec reports."""
        words = []
        for name, tensor in sample.tensors.items():
            plain = tensor if tensor.dtype in (torch.float16, *INTEGERS) else tensor.float()
            # The file system would write an old file out before it overwrites it.
            (self.folder / f"{name}.npy").unlink(missing_ok=True)
            np.save(self.folder / f"{name}.npy", plain.detach().numpy())
            words.append(f"{name}={name}.npy")
        files = [f"out{index}.npy" for index in range(count)]
        words += [word for file in files for word in ("-o", file)]
        for name in sample.updated:
            files.append(f"new_{name}.npy")
            words += ["--save", f"{name}={files[-1]}"]
        for file in files:
            (self.folder / file).unlink(missing_ok=True)
        words += ["--device", device, *options]
        if device == "reference":
            report = self.output(sample, self.batch.run(sample.spec, *words))
        else:
            report = self.call(sample, "run", "-", *words)
        still_open = re.findall(r"(\w+) = ", "".join(re.findall(r"(?m)^sizes: .*", report)))
        if set(still_open) != sample.open_names:
            raise RefusedError(f"only {still_open} stayed open")
        types = re.findall(r"(?m)^\w+: (\w+)\[", report)
        return [
            torch.from_numpy(np.load(self.folder / file)).to(TYPES[name])
            for file, name in zip(files, types, strict=count > 0)
        ]

    def opened(self, sample):
        """With a name for each size but 1, unless fusec needs to know that size."""
        sizes = {size for tensor in sample.tensors.values() for size in tensor.shape} - {1}
        while sizes:
            shapes = {
                name: f"[{', '.join(f'S{n}' if n in sizes else str(n) for n in tensor.shape)}]"
                for name, tensor in sample.tensors.items()
            }
            try:
                self.call(replace(sample, shapes=shapes), "-", "--emit", "mlir")
            except RefusedError as refusal:
                message = str(refusal).splitlines()[0]
                asked = re.findall(r"-D S(\d+)|is S(\d+) in one|and S(\d+)", message)
                sizes -= {int("".join(found)) for found in asked} or sizes
            else:
                return replace(sample, shapes=shapes)
        return sample

    def compare(self, sample):
        """Fails unless fusec gives PyTorch's shapes, types and values. May raise RefusedError."""
        native, exact = sample.in_pytorch(exact=False), sample.in_pytorch(exact=True)
        count = len(native) - len(sample.updated)
        found = self.run(sample, count, "reference")
        for ours, theirs, wanted in zip(found, native, exact, strict=True):
            dtype = theirs.dtype
            if dtype in INTEGERS:
                # One that comes from real numbers is eager's, or else that of float64.
                wanted = torch.where(ours == theirs, theirs, wanted)
                torch.testing.assert_close(ours, wanted, msg=lambda detail: f"{sample}\n{detail}")
                continue
            if dtype != torch.float32:
                # What jumps sees operands of 16 bits, and so may differ from float64 as eager does.
                wanted = torch.where(ours == theirs, theirs.double(), wanted)
            # Both sides round a float64 result once, and that result may have cancelled.
            torch.testing.assert_close(
                ours,
                wanted.to(dtype),
                rtol=2 * torch.finfo(dtype).eps,
                atol=1e-10,
                equal_nan=True,
                msg=lambda detail: f"{sample}\n{detail}",
            )
        draw = zlib.crc32(str(sample).encode()) / 2**32
        if self.device != "reference" and draw < self.share:
            self.compare_on_device(sample, count, native, exact)
        elif self.device != "reference" and draw < 10 * self.share:
            self.call(sample, "-")

    def compare_on_device(self, sample, count, native, exact):
        try:
            found = self.run(sample, count, self.device)
        except RefusedError as refusal:
            raise AssertionError(f"{sample}\nonly the interpreter runs it: {refusal}") from None
        for ours, theirs, wanted in zip(found, native, exact, strict=True):
            if ours.dtype in INTEGERS:
                assert ((ours == theirs) | (ours == wanted)).all(), f"{sample}\n{ours}\n{theirs}"
                continue
            precision = PRECISIONS[type_name(ours.dtype)]
            if not judge(
                [ours], [wanted.double()], precision, lambda t=theirs: [t.double()]
            ).passed:
                # Only fusec's own check knows which values cancelled, and so the rest of the bound.
                self.run(sample, count, self.device, "--check")

    def agree(self, sample):
        """As `compare`, but what PyTorch refuses, fusec must refuse too. Returns whether it ran."""
        try:
            sample.in_pytorch(exact=False)
        except (RuntimeError, ValueError, IndexError, TypeError) as reason:
            try:
                self.run(sample, 0, "reference")
            except RefusedError:
                return False
            raise AssertionError(f"{sample}\nPyTorch refuses it: {reason}") from None
        try:
            self.compare(sample)
        except RefusedError as refusal:
            raise AssertionError(f"{sample}\nis refused: {refusal}") from None
        return True
