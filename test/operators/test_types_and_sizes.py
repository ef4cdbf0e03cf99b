"""One call of each family of operators, in 16 bits, channels last, and with open sizes."""

import itertools
from contextlib import suppress
from dataclasses import replace

import pytest
import torch
from samples import RefusedError, sample

# Each takes an image x of 4 channels. Its other tensors have these shapes.
OTHERS = {"w": [4, 4, 3, 3], "d": [4, 1, 3, 3], "m": [5, 4], "b": [4]}
OTHERS |= {"running_mean": [4], "running_var": [4]}
CODES = [
    "F.conv2d(x, w, b)",
    "F.conv2d(x, w, stride=2, padding=1)",
    "F.conv2d(x, d, padding='same', dilation=2, groups=4)",
    "F.conv_transpose2d(x, w, b, stride=2, padding=1, output_padding=1)",
    "F.conv_transpose2d(x, w, stride=3, padding=2, dilation=2)",
    "F.linear(x.permute(0, 2, 3, 1), m)",
    "x @ x.mT",
    "F.max_pool2d(x, 3, 2, 1, ceil_mode=True)",
    "F.avg_pool2d(x, 2)",
    "F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False)",
    "F.adaptive_avg_pool2d(x, (3, 1))",
    "F.adaptive_max_pool2d(x, (None, 4))",
    "x.sum((0, 2)), x.mean(3), x.logsumexp(2)",
    "x.amax((1, 3))",
    "torch.var_mean(x, (0, 3))",
    "F.softmax(x, 3), F.log_softmax(x, 1)",
    "F.batch_norm(x, running_mean, running_var, b, b, training=True)",
    "F.batch_norm(x, running_mean, running_var, b, b)",
    "F.instance_norm(x)",
    "F.group_norm(x, 2, b, b)",
    "F.layer_norm(x, x.shape[2:]), F.rms_norm(x, x.shape[3:], eps=1e-5), F.normalize(x, dim=2)",
    "torch.where(x > 0, F.gelu(x), x * b[:, None, None])",
    "x.flatten(1), x.transpose(1, 3).flatten(), x.flatten(2).mT.reshape(x.shape)",
    "x[:, 1:, ::2].flip(3), torch.cat([x, -x], 2), F.pad(x, (1, 2, 0, 1), value=3.0)",
    "F.pad(x, (1, 2, 1, 0), mode='reflect')",
    "F.pad(x, (1, 2, 1, 0), mode='replicate')",
    "F.pad(x, (1, 2, 1, 0), mode='circular')",
    "x.roll((9, -2), (2, 3))",
    "x * torch.arange(x.size(3)).to(x.dtype)",
]
every_family = pytest.mark.parametrize("code", CODES)


def on_image(code, shape=(2, 4, 7, 10)):
    used = compile(code, "code", "eval").co_names
    return sample(code, x=list(shape), **{name: OTHERS[name] for name in OTHERS if name in used})


@every_family
def test_16_bit_types(agree, code):
    agree(on_image(code).cast(dtype) for dtype in (torch.float16, torch.bfloat16))


@every_family
def test_channels_last_input(agree, code):
    agree([replace(on_image(code), shapes={"x": "[2, 4, 7, 10] channels_last"})])


@every_family
def test_open_sizes(agree, code):
    sizes = [(2, 7, 10), (0, 5, 6), (1, 1, 1), (1, 2, 3), (3, 3, 4), (1, 13, 33), (2, 8, 1)]
    images = [on_image(code, (n, 4, h, w)) for n, h, w in sizes]
    agree(replace(image, shapes={"x": "[N, 4, H, W]"}) for image in images)


@pytest.mark.parametrize("join", ["x + {}", "torch.where({} > 0, x, 1)", "torch.cat([{}, x], 1)"])
def test_open_sizes_that_come_back_through_a_stride(agree, join):
    code = join.format("F.conv_transpose2d(F.avg_pool2d(x, 2), w, None, 2, 1, 1)")
    images = [on_image(code, (2, 4, h, w)) for h, w in [(6, 10), (2, 4), (7, 10), (6, 5)]]
    agree(replace(image, shapes={"x": "[N, 4, H, W]"}) for image in images)


def test_promotion(agree):
    dtypes = [torch.float32, torch.float16, torch.bfloat16]
    codes = ["x + y", "x * y[0]", "x[0] - y[1]", "torch.cat([x, y])", "torch.where(x > 0, 2.0, y)"]
    values = sample("", x=[5]).tensors["x"]
    agree(
        sample(code, x=values.to(first), y=values.flip(0).to(second))
        for first, second in itertools.permutations(dtypes, 2)
        for code in codes
    )


def test_casts_round(agree):
    x = torch.tensor([1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 65520, 1e-8, 6e-8, -0.3, torch.nan])
    codes = ["x.half().float()", "x.to(torch.bfloat16).float()", "x.half(), x.bfloat16().half()"]
    agree(sample(code, x=x) for code in codes)


@pytest.mark.parametrize(
    "code", ["x.relu()", "F.conv2d(x, w, b)", "F.max_pool2d(x, 2)", "F.group_norm(x, 2)"]
)
def test_channels_last_result(runner, code):
    case = on_image(f"{code}.contiguous(memory_format=torch.channels_last)")
    assert "channels_last = true" in runner.call(case, "-", "--emit", "mlir")
    runner.compare(case)


@pytest.mark.parametrize(
    "code",
    [
        "F.linear(x, m).relu(), F.softmax(x, -1), F.layer_norm(x, [4], b)",
        "x.unsqueeze(-1) * b, x[..., 1:3], x + b.view(2, 2).flatten()",
        "x.sum(), x.flatten(), x.view(-1, 2), torch.zeros_like(x.view(-1, 4))",
        "x.view(-1, 4).relu().view_as(x) + x, x.roll(3), x.view(x.shape[:-1] + (2, 2))",
        "torch.ones_like(x), b.expand_as(x), x.sum() * x.view(-1, 4) / x.shape[-1]",
    ],
)
def test_leading_dimensions(agree, code):
    agree(
        replace(sample(code, x=[*batch, 4], m=[5, 4], b=[4]), shapes={"x": "[..., 4]"})
        for batch in ([], [3], [2, 0], [2, 3, 5])
    )


@pytest.mark.parametrize(
    "code",
    [
        *CODES,
        "F.prelu(x, b)",
        "F.local_response_norm(x, 2)",
        "F.pixel_unshuffle(x, 2)",
        "torch.stack([x[..., :0]], -1)",
        "x * x.ndim",
        "x * len(x.shape)",
        "x / x.shape[0]",
        "x / x.shape[-3]",
        "x.sum().expand(x.shape[1:])",
        "x.view((1,) + x.shape)",
    ],
)
def test_leading_dimensions_never_count_as_one_axis(runner, code):
    case = replace(on_image(code, (4, 4, 4, 4)), shapes={"x": "[..., 4, 4]"})
    with suppress(RefusedError):
        runner.compare(case)


def test_open_bounds_count_from_the_end(agree):
    code = "x[-x.size(0):], x[:-(x.size(0) // 2)], x.narrow(0, -x.size(0), x.size(0))"
    agree(replace(sample(code, x=[size]), shapes={"x": "[L]"}) for size in (0, 2, 7))


@pytest.mark.parametrize(
    ("code", "size", "reason"),
    [
        ("F.max_pool1d(x, 4)", 3, "the window spans 4"),
        ("x.amax(1)", 0, "must not be empty"),
        ("x.view(2, 3, -1)", 7, "cannot arrange"),
        ("x[:, 5]", 5, "must lie within"),
        ("x[:, :-(L % 4)]", 8, "must not be 0"),
        ("x.narrow(1, -(L // 2), 1)", 1, "must not be 0"),
        ("F.pad(x[None], (3 - L, 2), mode='circular')", 4, "must not be negative"),
    ],
)
def test_sizes_that_make_no_sense_are_refused_at_launch(runner, code, size, reason):
    case = replace(sample(code, x=[2, size]), shapes={"x": "[2, L]"})
    runner.call(case, "-", "--emit", "mlir")
    with pytest.raises(RefusedError, match=reason):
        runner.run(case, 1, runner.device)
