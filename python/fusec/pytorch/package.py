"""fusec.package: a model as a folder that builds with CMake and the CUDA toolkit alone."""

import json
import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from string import Template

import torch
from torch import Tensor

from fusec._literals import literal
from fusec.errors import ArgumentError
from fusec.kernel import Kernel
from fusec.pytorch.export import Exported


def write_package(exported: Exported, folder: Path, precision: str, arch: str | None) -> None:
    kernel = Kernel(exported.spec, {"precision": precision, "arch": arch}, {})
    weights = {kernel.parameters[place]: tensor for place, tensor in exported.state.items()}
    if absent := [name for name, tensor in weights.items() if tensor.is_meta]:
        raise ArgumentError(f"'{absent[0]}' is on the meta device, so it has no values to save")
    name, source = kernel.name, kernel.cuda_source
    updated = {kernel.parameters[place] for place in kernel.mutated}
    constants = [place for place, each in enumerate(weights) if each not in updated]
    (flags,) = re.findall(rf"^// +nvcc (.*) -c {name}\.cu$", source, re.MULTILINE)
    entries = (
        f'    {{"{each}", "{_type_of(tensor)}", {{{", ".join(map(str, tensor.shape))}}}, '
        f"{tensor.numel() * tensor.element_size()}, {str(each in updated).lower()}}},\n"
        for each, tensor in weights.items()
    )
    words = {
        "name": name,
        "flags": flags,
        "entries": "".join(entries),
        "prepared_bytes": f"{name}_prepared_bytes()" if constants else "0",
        "prepare": _prepare_call(name, constants),
    }
    files = {
        f"{name}.fuse": exported.spec.encode(),
        f"{name}.cu": source.encode(),
        f"{name}.h": kernel.header.encode(),
        f"{name}.safetensors": _safetensors(weights),
        f"{name}_weights.h": _filled("weights.h.in", words),
        f"{name}_weights.cpp": _filled("weights.cpp.in", words),
        "CMakeLists.txt": _filled("CMakeLists.txt.in", words),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for file, content in files.items():
        (folder / file).write_bytes(content)


def _type_of(tensor: Tensor) -> str:
    """Safetensors has the language's names, in capitals."""
    return str(literal(tensor.dtype)).upper()


def _prepare_call(name: str, constants: list[int]) -> str:
    if not constants:
        return "cudaSuccess"
    arguments = [*(f"at({place})" for place in constants), "prepared_.get()", "stream"]
    lines = (", ".join(arguments[first : first + 8]) for first in range(0, len(arguments), 8))
    return f"{name}_prepare(\n      " + ",\n      ".join(lines) + ")"


def _filled(template: str, words: Mapping[str, str]) -> bytes:
    text = (resources.files("fusec.pytorch") / "templates" / template).read_text()
    return Template(text).substitute(words).encode()


def _safetensors(weights: Mapping[str, Tensor]) -> bytes:
    header: dict[str, object] = {"__metadata__": {"format": "pt", "fusec package": "1"}}
    parts, end = [], 0
    # Wider elements come first, so that every tensor is aligned.
    for name, tensor in sorted(weights.items(), key=lambda item: -item[1].element_size()):
        data = bytearray(tensor.numel() * tensor.element_size())
        if data:
            torch.frombuffer(data, dtype=tensor.dtype).view(tensor.shape).copy_(tensor.detach())
        span = [end, end := end + len(data)]
        header[name] = {"dtype": _type_of(tensor), "shape": tensor.shape, "data_offsets": span}
        parts.append(data)
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *parts])
