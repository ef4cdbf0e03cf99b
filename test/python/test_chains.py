"""The suite and the reference chains, as nn.Modules through torch.compile and fusec.export."""

import pytest
import torch

import fusec
from bench.accuracy import PRECISIONS
from bench.case import Case
from bench.chains import select

CHAINS = select(["reference", "suite"])


def case_of(chain, target):
    case = Case(chain.reduced(), PRECISIONS["f32"], target.tensors)
    case.randomise()
    return case


@pytest.mark.parametrize("chain", CHAINS, ids=lambda chain: chain.name)
def test_compiles_strictly_to_one_spec(chain, target, launches):
    case = case_of(chain, target)
    compiled = target.compile(case.model)
    verdict = case.check(case.observe(lambda: compiled(*case.inputs)))
    assert verdict.passed, verdict
    assert len(launches) == 1
    for name, count in case.model.named_buffers():
        if name.endswith("num_batches_tracked"):
            before = int(count)
            compiled(*case.inputs)
            assert count == before + chain.training


@pytest.mark.parametrize(
    "chain",
    [pytest.param(c, marks=[pytest.mark.sweep] * (c.group == "suite")) for c in CHAINS],
    ids=lambda chain: chain.name,
)
def test_exports(chain, target):
    case = case_of(chain, target)
    kernel = fusec.compile(fusec.export(case.model, case.inputs), device=target.device)
    with torch.no_grad():
        verdict = case.check(case.observe(lambda: kernel(*case.tensors)))
    assert verdict.passed, verdict
