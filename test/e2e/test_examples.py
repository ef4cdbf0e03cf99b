"""The five examples, and the inputs that their hand-written counterparts get wrong."""

import ctypes
import math
import re
from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from bench import layers
from bench.accuracy import PRECISIONS
from bench.case import Case
from bench.chains import CHAINS, radial_basis, select
from bench.launcher import Library, nvcc_target
from bench.spec import build_strictly, execute

EXAMPLES = [chain.name for chain in select(["reference"])]
CONV, DECONV, LINEAR, RBF, TRAINING, EVAL = (CHAINS[name].reduced() for name in EXAMPLES)
both_modes = pytest.mark.parametrize("chain", [TRAINING, EVAL], ids=["training", "eval"])


def with_first_step(chain, step, **changes):
    return replace(chain, steps=[step, *chain.steps[1:]], **changes)


def without_last_step(text):
    return re.sub(r"\|>[^|]*\}\s*$", "\n}\n", text)


@pytest.mark.parametrize("precision", ["f32", "tf32", "ieee", "bf16", "f16"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_agrees_with_float64(check_chain, name, precision):
    check_chain(CHAINS[name].reduced(), precision)


@pytest.mark.parametrize("precision", ["f32", pytest.param("tf32", marks=pytest.mark.sweep)])
@pytest.mark.parametrize("name", EXAMPLES)
def test_full_size_builds_without_warnings_and_needs_little_workspace(
    fusec, tmp_path, name, precision
):
    case = Case(CHAINS[name], PRECISIONS[precision], "meta")
    invocation = case.invocation(fusec, tmp_path, ["--arch", "sm_90"])
    assert invocation.defines == case.chain.defines, "the spec's own sizes are the full ones"
    target = nvcc_target("sm_90", "sm_90")
    library = Library(invocation, invocation.emit(), [target, "-Werror=all-warnings"])
    sizes = library.open_sizes(case.tensors)
    assert sizes == [case.chain.shape[0]], "the batch size is given at launch"
    assert library.workspace_bytes(ctypes.c_int64(sizes[0])) < 64e6


@pytest.mark.parametrize(
    ("name", "arch", "precision"),
    [
        # By default each architecture takes one example and one precision.
        pytest.param(name, arch, precision, marks=() if (i, j) == (k, k % 3) else pytest.mark.sweep)
        for i, name in enumerate(name for name in EXAMPLES if not name.endswith("eval"))
        for j, precision in enumerate(["f32", "tf32", "bf16"])
        for k, arch in enumerate(["sm_80", "sm_86", "sm_89", "sm_100", "sm_120"])
    ],
)
def test_other_architectures_build_without_warnings(fusec, tmp_path, name, arch, precision):
    case = Case(CHAINS[name], PRECISIONS[precision], "meta")
    build_strictly(case.invocation(fusec, tmp_path, ["--arch", arch]).emit())


@pytest.mark.parametrize(
    ("channels", "outputs", "size"), [(3, 64, 3), (20, 64, 3), (8, 64, 1), (8, 64, 5), (8, 67, 3)]
)
def test_conv_with_other_filters(check_chain, channels, outputs, size):
    check_chain(with_first_step(CONV, layers.conv(outputs, size), shape=[2, channels, 9, 12]))


def test_conv_over_many_tiles(check_chain):
    check_chain(replace(CONV, shape=[2, 8, 21, 256]))


@pytest.mark.parametrize("precision", ["f32", "tf32"])
def test_deconv_before_its_clamp(check_chain, precision):
    check_chain(replace(DECONV, steps=DECONV.steps[:-1]), precision, edit=without_last_step)


def test_deconv_with_a_negative_scale(check_chain):
    steps = [DECONV.steps[0], layers.times(-0.75), *DECONV.steps[2:-1]]
    chain = replace(DECONV, steps=steps, defines={"scale": "-0.75"})
    check_chain(chain, edit=without_last_step)


@pytest.mark.parametrize("shape", [[2, 1, 3, 4, 5], [2, 5, 3, 4, 5], [1, 3, 2, 9, 35]], ids=str)
def test_deconv_at_other_sizes(check_chain, shape):
    check_chain(replace(DECONV, shape=shape, steps=DECONV.steps[:-1]), edit=without_last_step)


def test_deconv_from_channels_last(check_chain):
    def edit(text):
        return without_last_step(re.sub(r"(\(\s*\w+: f32\[[^]]*\])", r"\1 channels_last", text))

    check_chain(replace(DECONV, steps=DECONV.steps[:-1]), edit=edit)


@pytest.mark.parametrize("precision", ["f32", "tf32"])
def test_linear_before_its_offset(check_chain, precision):
    chain = replace(LINEAR, steps=[LINEAR.steps[0], layers.learned(torch.minimum, [])])
    check_chain(chain, precision, edit=without_last_step)


def test_linear_where_the_minimum_hides_nothing(check_chain):
    check_chain(LINEAR, prepare=lambda case: case.tensors[-1].fill_(6))


def test_linear_over_a_long_sum(check_chain):
    check_chain(replace(LINEAR, shape=[5, 4100], shrink=256))


def test_linear_with_nan_for_its_constant(check_chain):
    assert check_chain(LINEAR, prepare=lambda case: case.tensors[-1].fill_(math.nan)).isnan().all()


@pytest.mark.parametrize("centres", [2, 17, 100])
def test_rbf_with_other_centres(check_chain, centres):
    check_chain(replace(RBF, steps=[radial_basis(centres, 5.0)], defines={"R": str(centres)}))


@pytest.mark.parametrize("shape", [[], [0], [3, 0], [1], [2, 3, 7]], ids=str)
def test_rbf_of_any_rank_and_size(check_chain, shape):
    chain = replace(RBF, shape=shape, draw=lambda x: x.uniform_(1, 4))
    assert list(check_chain(chain).shape) == [*shape, 64]


def test_rbf_of_negative_distances_and_at_the_cutoff(check_chain):
    def prepare(case):
        case.inputs[0].uniform_(-1, 6)[:3] = torch.tensor([5, 5.5, math.inf])

    assert (check_chain(RBF, prepare=prepare)[:3] == 0).all()


@both_modes
@pytest.mark.parametrize(("channels", "outputs"), [(40, 72), (5, 7)])
def test_transition_with_other_channels_and_odd_sizes(check_chain, chain, channels, outputs):
    steps = [layers.batch_norm, F.relu, layers.conv(outputs, 1, bias=False), layers.avg_pool(2)]
    check_chain(replace(chain, shape=[2, channels, 7, 11], steps=steps))


def test_transition_keeps_the_variance_of_a_large_mean(check_chain):
    check_chain(TRAINING, prepare=lambda case: case.inputs[0].add_(1000))


@both_modes
def test_transition_updates_its_statistics_only_in_training(fusec, tmp_path, request, chain):
    case = Case(chain, PRECISIONS["f32"], "cpu")
    case.randomise()
    x, _, _, mean, variance, _ = case.tensors
    old_mean, old_variance = mean.clone(), variance.clone()
    case.invocation(fusec, tmp_path).run(case.tensors, request.config.getoption("device"))
    if chain.training:
        torch.testing.assert_close(mean, 0.9 * old_mean + 0.1 * x.mean((0, 2, 3)))
        torch.testing.assert_close(variance, 0.9 * old_variance + 0.1 * x.var((0, 2, 3)))
    else:
        assert torch.equal(mean, old_mean) and torch.equal(variance, old_variance)


@pytest.mark.parametrize("name", EXAMPLES)
def test_nan_reaches_exactly_the_results_that_depend_on_it(check_chain, name):
    def prepare(case):
        x = case.inputs[0]
        x[tuple(size // 2 for size in x.shape)] = math.nan

    assert check_chain(CHAINS[name].reduced(), prepare=prepare).isnan().any()


def test_several_files_link_into_one_program(fusec, tmp_path):
    sources = [
        Case(chain, PRECISIONS["f32"], "meta").invocation(fusec, tmp_path).emit()
        for chain in (RBF, CONV)
    ]
    main = tmp_path / "main.cpp"
    main.write_text(
        "".join(f'#include "{source.stem}.h"\n' for source in sources)
        + "#include <cstdio>\n"
        + 'int main() { printf("%zu", rbf_cutoff_workspace_bytes(8));'
        + " return conv_gelu_mean_workspace_bytes(8) > 1 << 26; }\n"
    )
    execute("nvcc", nvcc_target("sm_90", "sm_90"), main, *sources, "-o", tmp_path / "main")
    assert int(execute(tmp_path / "main")) < 4096
