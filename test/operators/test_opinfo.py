"""PyTorch's own sample inputs for every operator that the language shares with it.

A sample may be refused only for an element type that the language lacks, or for an argument that
docs/operators.md lists as unsupported. `--sweep` takes the larger set of reference inputs, and
tries every sample with open sizes, in 16 bits and in each integer type too.
"""

import inspect
import itertools
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from samples import INTEGERS, RefusedError, Sample
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db

MANUAL = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()
OPERATORS = set(re.findall(r"(?m)^(\w+)\(", MANUAL))
UNSUPPORTED = {
    (name, argument)
    for names, arguments in re.findall(r"(?m)^\| (.*?) \| (.*?) \|", MANUAL.split("## Unsupp")[1])
    for name in re.findall(r"`(\w+)`", names)
    for argument in re.findall(r"`(\w+)", arguments)
}


def name_of(op):
    if op.name == "unfold":
        return "unfold_copy"
    return op.name.split(".")[-1] if re.match("nn|linalg.vector", op.name) else op.name


def spell(value, tensors, name=None):
    """`value` as Python would write it. Each tensor becomes a name in `tensors`."""
    if isinstance(value, Tensor):
        name = name or f"x{len(tensors)}"
        tensors[name] = value
        return name
    if isinstance(value, list | tuple):
        return f"[{', '.join(spell(item, tensors) for item in value)}]"
    return f"'{value}'" if isinstance(value, torch.device) else repr(value)


def convert(op, given):
    positional, tensors = [given.input, *given.args], {}
    keywords = {key: value for key, value in given.kwargs.items() if key != "requires_grad"}
    if "dropout_p" in keywords:
        # The mask is fusec's own; test_attention.py reads it off.
        keywords = keywords | {"dropout_p": 0.0}
    if name_of(op) in ("batch_norm", "instance_norm"):
        # By keyword, the running statistics get the names that make them `mut`.
        function = getattr(torch.nn.functional, name_of(op))
        positional, keywords = (
            [],
            inspect.signature(function).bind(*positional, **keywords).arguments,
        )
    words = [spell(value, tensors) for value in positional]
    words += [f"{key}={spell(value, tensors, key)}" for key, value in keywords.items()]
    arguments = ", ".join(words)

    def call(**named):
        scope = {"op": op, "torch": torch, "inf": torch.inf, "nan": torch.nan}
        if op.name == "nan_to_num":
            # Its result depends on the type's range.
            named["x0"] = named["x0"].to(given.input.dtype)
        # In 16 bits, PyTorch's linspace rounds at every step.
        narrow = r"torch\.b?float(16|32)" if op.name == "linspace" else r"torch\.float32"
        wide = torch.get_default_dtype() == torch.float64
        text = re.sub(narrow, "torch.float64", arguments) if wide else arguments
        return eval(f"op({text})", scope | named)

    # OpInfo puts what it differentiates first.
    swaps = name_of(op) in ("where", "einsum", "embedding")
    swapped = [words[1], words[0], *words[2:]] if swaps else words
    code = f"{name_of(op)}({', '.join(swapped)})"
    return Sample(code, tensors, python=call)


def with_its_mask(runner, sample, given):
    """Dropout's mask is fusec's own, so PyTorch is asked only for the rest."""
    p = given.kwargs.get("p", 0.5)
    if not given.kwargs.get("training", True) or p in (0, 1):
        return sample
    ones = replace(sample, tensors={"x0": torch.ones_like(sample.tensors["x0"])})
    kept = runner.run(ones, 1, "reference")[0] != 0
    return replace(sample, python=lambda x0: x0 * kept / (1 - p))


def can_stay_open(op, given):
    """An open size must give as many chunks as were asked for."""
    return op.name != "chunk" or len(op(given.input, *given.args)) == given.args[0]


def is_excused(op, refusal):
    message = str(refusal).splitlines()[0]
    unsupported = re.search(r"(\w+)\S*(?: as a tensor)? is not supported", message)
    return re.search("element type|both operands are bool|; convert it with", message) or (
        unsupported is not None and (name_of(op), unsupported[1]) in UNSUPPORTED
    )


@pytest.mark.parametrize(
    "op",
    [op for op in op_db if name_of(op) in OPERATORS],
    ids=lambda op: op.formatted_name.removeprefix("nn_functional_"),
)
def test_samples(op, runner, request, record_property):
    sweep = request.config.getoption("sweep")
    counts, wrong = {"passed": 0, "refused": 0}, []
    dtypes = [torch.float32, torch.float16, torch.bfloat16] if sweep else [torch.float32]
    inputs = op.reference_inputs if sweep else op.sample_inputs
    torch.manual_seed(0)
    drawn = [
        itertools.islice(inputs("cpu", dtype), 2 if dtype in INTEGERS and not sweep else None)
        for dtype in [*dtypes, *INTEGERS]
        if op.supports_dtype(dtype, "cpu")
    ]
    for index, given in enumerate(itertools.chain(*drawn)):
        sample = convert(op, given)
        try:
            if "dropout" in op.name:
                sample = with_its_mask(runner, sample, given)
            runner.compare(sample)
            if (sweep or index % 8 == 1) and can_stay_open(op, given):
                runner.compare(runner.opened(sample))
            counts["passed"] += 1
        except RefusedError as refusal:
            if is_excused(op, refusal):
                counts["refused"] += 1
            else:
                wrong.append(f"{sample}\nis refused: {refusal}")
        except AssertionError as failure:
            wrong.append(str(failure))
    record_property("opinfo", counts | {"wrong": len(wrong)})
    assert not wrong, f"{len(wrong)} samples are wrong:\n" + "\n\n".join(wrong[:20])
