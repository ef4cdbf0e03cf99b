"""The 100 suite chains and the benchmark's other kernels, against their nn.Modules."""

import pytest

from bench.accuracy import PRECISIONS
from bench.case import Case
from bench.chains import select
from bench.spec import execute

SWEPT = [chain for chain in select(["convolutions", "side"]) if chain.group != "suite"]
every_chain = pytest.mark.parametrize(
    "chain",
    [*select(["suite", "memory"]), *(pytest.param(c, marks=pytest.mark.sweep) for c in SWEPT)],
    ids=lambda c: c.name,
)


def precisions(*swept):
    marked = [pytest.param(name, marks=pytest.mark.sweep) for name in swept]
    return pytest.mark.parametrize("precision", ["f32", *marked])


@precisions("tf32", "bf16")
@every_chain
def test_compiles_at_full_size(fusec, tmp_path, chain, precision):
    case = Case(chain, PRECISIONS[precision], "meta")
    invocation = case.invocation(fusec, tmp_path, ["--arch", chain.arch or "sm_90"])
    if chain.group == "suite":
        assert not invocation.defines, "the spec's own sizes are the full ones"
    cubin = tmp_path / "kernel.cubin"
    execute(fusec, *invocation.arguments(), "--emit", "cubin", "-o", cubin)
    assert cubin.read_bytes().startswith(b"\x7fELF")


@precisions("tf32", "ieee", "bf16")
@every_chain
def test_agrees_with_float64(check_chain, chain, precision):
    check_chain(chain.reduced(), precision)
