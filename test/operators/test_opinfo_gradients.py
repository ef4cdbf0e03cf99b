"""The gradients of PyTorch's own sample inputs. `--sweep` takes all, and to second order too."""

from dataclasses import replace

import pytest
import torch
from gradient_samples import gradient_of
from samples import RefusedError
from test_opinfo import OPERATORS, can_stay_open, convert, name_of
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing._internal.common_methods_invocations import op_db

SAMPLES_PER_OPERATOR = 5


def is_differentiable(op):
    # Dropout's mask is fusec's own.
    shared = name_of(op) in OPERATORS and "dropout" not in op.name
    return shared and op.supports_autograd and op.supports_dtype(torch.float32, "cpu")


def is_accepted(runner, sample):
    try:
        runner.compare(sample)
    except RefusedError:
        return False
    return True


def without_indices(sample):
    """Of a maximum and its position, the maximum."""
    if all(result.is_floating_point() for result in sample.in_pytorch(exact=False)):
        return sample
    return replace(sample, code=f"{sample.code}[0]", python=lambda **t: sample.python(**t)[0])


@pytest.mark.parametrize(
    "op",
    [op for op in op_db if is_differentiable(op)],
    ids=lambda op: op.formatted_name.removeprefix("nn_functional_"),
)
def test_gradients(op, runner, request):
    sweep = request.config.getoption("sweep")
    torch.manual_seed(0)
    inputs = list(op.sample_inputs("cpu", torch.float32, requires_grad=True))
    wrong = []
    for index, given in enumerate(
        inputs[:: 1 if sweep else len(inputs) // SAMPLES_PER_OPERATOR + 1]
    ):
        sample = without_indices(convert(op, given))
        variables = [name for name, tensor in sample.tensors.items() if tensor.requires_grad]
        if not variables:
            continue
        try:
            first = gradient_of(sample, variables)
            runner.compare(first)
            if (sweep or index == 1) and op.supports_gradgrad:
                # PyTorch's other attention kernels have no second derivative.
                with sdpa_kernel(SDPBackend.MATH):
                    runner.compare(gradient_of(first, variables))
            if (sweep or index == 2) and can_stay_open(op, given) and not sample.updated:
                sample = runner.opened(sample)
                first = gradient_of(sample, variables)
                # `run` would fix the sizes of a spec that is refused, and so hide why.
                runner.call(first, "-", "--emit", "mlir")
                runner.compare(first)
        except RefusedError as refusal:
            if is_accepted(runner, sample):
                wrong.append(f"{sample}\nis refused: {refusal}")
        except AssertionError as failure:
            wrong.append(str(failure))
    assert not wrong, f"{len(wrong)} samples are wrong:\n" + "\n\n".join(wrong[:20])
