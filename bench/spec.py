"""Drives the `fusec` program on one kernel, for tensors given in its parameters' order."""

import math
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

PARAMETER = re.compile(r"(mut\s+)?(\w+)\s*:\s*\w+\s*(?:\[([^\]]*)\])?")


class ToolError(Exception):
    """fusec, nvcc or a launcher failed."""


def execute(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        output = (done.stderr + done.stdout).strip()[:4000]
        raise ToolError(f"{Path(command[0]).name} ended with status {done.returncode}: {output}")
    return done.stdout


def build_strictly(source: Path) -> None:
    """Runs the command in an emitted file's first comment, with warnings as errors."""
    *_, flags = re.findall(r"(?m)^//   nvcc (.*) -c ", source.read_text(encoding="utf-8"))
    output = source.with_suffix(".o")
    execute("nvcc", *flags.split(), "-Werror=all-warnings", "-c", source, "-o", output)


@dataclass(frozen=True)
class Parameter:
    name: str
    mut: bool
    extents: list[str]


class Spec:
    """A kernel's text, and the little of its signature that binding tensors to it takes."""

    def __init__(self, text: str, kernel: str | None = None) -> None:
        self.text = text
        code = re.sub(r"#.*", "", text)
        name = re.escape(kernel) if kernel else r"\w+"
        found = re.search(rf"\bkernel\s+({name})\s*\((.*?)\)\s*\{{", code, re.DOTALL)
        if not found:
            raise ValueError(f"the spec has no kernel {kernel or ''}")
        self.kernel = found[1]
        self.parameters = [
            Parameter(name, bool(mut), [e.strip() for e in extents.split(",") if e.strip()])
            for mut, name, extents in PARAMETER.findall(found[2])
        ]
        self.constants = self._declared("const", code)
        self.dims = self._declared("dim", code)

    @staticmethod
    def _declared(keyword: str, code: str) -> dict[str, str]:
        lines = ",".join(re.findall(rf"^\s*{keyword}\s+(.*)", code, re.MULTILINE))
        return {name: value.strip() for name, value in re.findall(r"(\w+)\s*=([^,]*)", lines)}

    def sizes(self, tensors: Sequence[Tensor]) -> dict[str, int]:
        """What each name in the parameters' shapes stands for, in order of first appearance."""
        if len(tensors) != len(self.parameters):
            raise ValueError(f"{self.kernel} takes {len(self.parameters)}, not {len(tensors)}")
        sizes: dict[str, int] = {}
        for parameter, tensor in zip(self.parameters, tensors, strict=True):
            shape = list(tensor.shape)
            if parameter.extents[:1] == ["..."]:
                leading = len(shape) - len(parameter.extents) + 1
                shape[:leading] = [math.prod(shape[:leading])]
            fits = len(shape) == len(parameter.extents)
            for extent, size in zip(parameter.extents, shape, strict=False):
                if extent.isdigit():
                    fits &= int(extent) == size
                elif extent.isidentifier() or extent == "...":
                    fits &= sizes.setdefault(extent, size) == size
            if not fits:
                raise ValueError(f"{parameter} does not fit a tensor of shape {shape}")
        return sizes

    def defines(self, sizes: Mapping[str, int]) -> dict[str, str]:
        """The -D values that give the spec these sizes. What it declares `dim` stays open."""
        defines = {}
        for name, size in sizes.items():
            written = self.constants.get(name, "")
            derived = written != "" and not written.isdigit()
            if name != "..." and name not in self.dims and not derived and written != str(size):
                defines[name] = str(size)
        return defines


@dataclass(frozen=True)
class Invocation:
    """A spec, with the options to compile it under and a folder for the files that this takes."""

    fusec: Path
    spec: Spec
    folder: Path
    defines: Mapping[str, str]
    options: Sequence[str] = ()

    def arguments(self) -> list[str | Path]:
        path = self.folder / f"{self.spec.kernel}.fuse"
        path.write_text(self.spec.text)
        defines = [word for n, value in self.defines.items() for word in ("-D", f"{n}={value}")]
        return [path, "--kernel", self.spec.kernel, *defines, *self.options]

    def emit(self) -> Path:
        """Writes the CUDA file, and its header beside it."""
        source = self.folder / f"{self.spec.kernel}.cu"
        execute(self.fusec, *self.arguments(), "-o", source, "--header", source.with_suffix(".h"))
        return source

    def run(
        self, tensors: Sequence[Tensor], device: str, results: int = 1, under: Sequence[str] = ()
    ) -> list[Tensor]:
        """Calls `fusec run`, perhaps `under` a tool. Updates `mut` tensors; returns the results."""

        def load(path: Path) -> Tensor:
            return torch.from_numpy(np.load(path))

        words: list[str | Path] = []
        updated = []
        for parameter, tensor in zip(self.spec.parameters, tensors, strict=True):
            path = self.folder / f"in_{parameter.name}.npy"
            # NumPy has no bfloat16, and float32 holds each one exactly.
            np.save(path, (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy())
            words.append(f"{parameter.name}={path}")
            if parameter.mut:
                path = self.folder / f"new_{parameter.name}.npy"
                words += ["--save", f"{parameter.name}={path}"]
                updated.append((tensor, path))
        outputs = [self.folder / f"out_{index}.npy" for index in range(results)]
        for path in outputs:
            path.unlink(missing_ok=True)
            words += ["-o", path]

        execute(*under, self.fusec, "run", *self.arguments(), *words, "--device", device)
        for tensor, path in updated:
            tensor.copy_(load(path))
        return [load(path) for path in outputs]
