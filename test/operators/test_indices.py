"""Reading by index, and the operators that give indices."""

from dataclasses import replace
from math import inf, nan

import pytest
import torch
from samples import RefusedError, sample


def indices(size, *shape, low=0):
    return torch.randint(low, size, shape, generator=torch.Generator().manual_seed(size))


def compare_fixed_and_open(runner, case):
    runner = replace(runner, share=1)
    runner.compare(case)
    runner.compare(runner.opened(case))


def test_subscripts(agree):
    codes = ["x[i]", "x[:, i]", "x[..., i]", "x[i, j]", "x[i, :, j]", "x[:, i, j]", "x[0, :, i]"]
    codes += ["x[i, None, j]", "x[s]", "x[s, :, i]", "x[i, s, j]", "x[:, s, i]", "x[1:, i, ::2]"]
    codes += ["x[[2, 0]]", "x[:, [0, -1], [1, 2]]", "x[i[:0]]", "x[i][j % 2]", "x[j, [0, 1]]"]
    tensors = {"i": indices(4, 2, 3, low=-4), "j": indices(3, 3).int(), "s": torch.tensor(-2)}
    agree(sample(code, x=[4, 5, 6, 7], **tensors) for code in codes)


@pytest.mark.parametrize(
    "code",
    [
        "F.layer_norm(F.embedding(i, x) + y, [64])",
        "x[i].sum(1), (x * 2).relu()[i[0]], x.T[i % 64], x.flatten()[i * 50]",
        "F.linear(x[i] * y, x), (y @ x.T)[:, i[0]]",
        "F.pad(F.embedding(i.clamp(min=1) - 1, x), [1, 2, 2, 1], value=3.0)",
        "F.conv1d(F.embedding(i.clamp(min=1) - 1, x).mT, y[:3].T.expand(16, 64, 3), padding=1)",
        "x[(y @ x.T).argmax(1)], x.gather(0, i[0, :, None].expand(37, 64))",
        "F.one_hot(i, 70), F.cross_entropy(y @ x.T, i[0], label_smoothing=0.1)",
    ],
)
def test_gathers_fuse(runner, code):
    case = sample(code, x=[70, 64], y=[37, 64], i=indices(70, 3, 37))
    compare_fixed_and_open(runner, case)


@pytest.mark.parametrize(
    "code",
    [
        "x.log_softmax(1).gather(1, t), (x / 3).softmax(1).gather(1, t.expand(37, 2) // 2)",
        "F.linear(y, w).log_softmax(-1).gather(-1, t), F.linear(y, w[:9]).gather(1, t % 9)",
        "F.linear(y, w).softmax(1)[:, t[:5, 0]], F.linear(y[:1], w).expand(37, 70).gather(1, t)",
        "(x * y[:, :1] + x[0]).flip(0)[t[:5, 0] % 37], (x.T * 2).relu()[t[:3], t[3:6] % 37]",
        "F.pad(x.exp(), [1, 1], value=2.0).gather(1, t), (x[:1] + y[:, :1]).gather(1, t)",
        "F.interpolate((x * 9).to(torch.int8).float()[None, None] / 4, scale_factor=0.4)",
    ],
)
def test_gathers_move_before_maps(runner, code):
    case = sample(code, x=[37, 70], y=[37, 16], w=[70, 16], t=indices(70, 37, 1))
    compare_fixed_and_open(runner, case)


@pytest.mark.parametrize(
    "code",
    [
        "(x / 0.7).log_softmax(1).gather(1, i)",
        "(x * s).log_softmax(1)[:, i[:1, 0]]",
        "(x * s).gather(1, i) - (x * s).amax(1, True)",
        "(x / 0.7)[:, i[0]] - (x / 0.7)[:, i[1]]",
        "(x * s)[:, i[0]] - (x * s)[:, 5:6]",
    ],
)
def test_a_gathered_element_equals_its_other_copies(runner, code):
    x = torch.rand(37, 70) * 1e8
    x[:, 5] += 1e8
    case = sample(code, x=x, s=torch.rand(37, 1) + 0.5, i=torch.full([37, 1], 5))
    (found,) = runner.run(case, 1, runner.device)
    assert not found.any()


def test_an_embedding_is_one_kernel_that_loads_vectors(runner):
    code = "F.layer_norm(F.embedding(i, x), [768])"
    text = runner.call(sample(code, x=[100, 768], i=indices(100, 512)), "-")
    assert text.count("__global__") == 1
    assert "loadVector<" in text


def test_an_update_may_read_itself_by_index(runner, tmp_path):
    spec = tmp_path / "shuffle.fuse"
    spec.write_text("kernel shuffle(mut x: f32[300, 8], i: i32[300]) { x = x[i] + x }")
    arguments = ["run", spec, "--check", "--device", runner.device]
    assert "check passed" in runner.call(sample(""), *arguments)


@pytest.mark.parametrize(
    ("code", "bad"),
    [
        ("x[i]", 5),
        ("x[i]", -6),
        ("x[i] @ x.T", 2**40),
        ("F.embedding(i, x)", -1),
        ("(x[:4] @ x.T).softmax(1).gather(1, i[:, None])", 5),
        ("(x + x[:, :1])[i]", 5),
        ("F.one_hot(i, 5)", 5),
        ("F.cross_entropy(x.T, i)", -1),
        ("x[:0][i * 0 + i[2]]", 0),
    ],
)
def test_an_index_out_of_range_is_an_error(runner, code, bad):
    case = sample(code, x=[5, 4], i=torch.tensor([0, 4, bad, 1]))
    for device in ("reference", runner.device):
        # A GPU prints its assertion, without the value.
        value = "" if device == "cuda" else f": found {bad} in element"
        with pytest.raises(RefusedError, match=f"line 2 of the spec: .*out of range{value}"):
            runner.run(case, 1, device)


def test_the_first_extreme_wins_and_so_does_nan(runner):
    x = torch.zeros(6, 300)
    x[0, [7, 200]], x[1, [9, 250]], x[2, [3, 4, 290]] = 2, -2, torch.tensor([inf, nan, nan])
    x[3, 0], x[4], x[5] = -0.0, -inf, inf
    codes = "x.argmax(1), x.argmin(1), x.argmax(), x.max(1).indices, x.min(dim=0)[1]"
    codes += ", F.max_pool1d(x.nan_to_num(), 3, 2, 1, return_indices=True)[1]"
    replace(runner, share=1).compare(sample(codes, x=x))


def test_resampling(runner):
    codes = [f"F.interpolate(x, scale_factor={factor})" for factor in (2, 1.7, 0.5)]
    codes += ["F.interpolate(x, [9, 4], mode='nearest-exact')"]
    codes += [f"F.interpolate(x[{part}], scale_factor=1.1)" for part in ("0", ":", "None")]
    codes += [f"F.interpolate(x, [9, 13], None, 'bilinear', {ends})" for ends in (True, False)]
    codes += [
        f"F.grid_sample(x, grid, '{mode}', '{padding}', False)"
        for mode in ("bilinear", "nearest")
        for padding in ("zeros", "border", "reflection")
    ]
    replace(runner, share=1).compare(sample(", ".join(codes), x=[2, 3, 5, 6], grid=[2, 4, 7, 2]))


def test_blends_by_whole_factors(runner):
    x = torch.randn(2, 3, 5, 6)
    x[0, 0, 1, 1], x[0, 1, 4, 5], x[1, 2, 2, 0] = inf, -inf, inf
    codes = [f"F.interpolate(x, None, {k}, 'bilinear')" for k in ([2, 2], [4, 2], [1.5, 8])]
    codes += ["F.interpolate(x[1, :2], None, 3, 'linear')"]
    codes += ["F.interpolate(x[:, :, :1], [2, 12], None, 'bilinear')"]
    codes += ["F.interpolate(x[None], None, 2, 'trilinear')"]
    replace(runner, share=1).compare(sample(", ".join(codes), x=x))


def test_einsum(agree):
    codes = ["'bij,bjk->bik', x, y", "'bij,bjk', x, y", "'...ij,...jk', x, y", "'bij->', x"]
    codes += ["'bij,bjk,kl->lb', x, y, z", "'ii', z", "'ii->i', z", "'ij,kl->jk', z, x[0]"]
    codes += ["'bij,bjk->ki', x[:1], y", "'...j,j->...', x, y[0, :, 0]", "'bij,bij->b', x, y"]
    agree(sample(f"torch.einsum({code})", x=[2, 3, 4], y=[2, 4, 5], z=[5, 5]) for code in codes)


def test_a_loss_reads_logits_that_are_in_memory_once(runner):
    spec = runner.folder / "k.fuse"
    spec.write_text(
        "kernel k(x: bf16[8192, 50257], t: i64[8192]) { return cross_entropy(float(x), t) }"
    )
    assert runner.call(sample(""), spec, "--explain", "-o", "k.cu").count("reads 823.") == 1
