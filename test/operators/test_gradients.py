"""Gradients are PyTorch's: of every way to move elements, at kinks, and to second order."""

import itertools
import math
from dataclasses import replace

import pytest
import torch
from gradient_samples import gradient_of
from samples import RefusedError, Sample, sample

NAN, INF = math.nan, math.inf


def with_orders(runner, given):
    """The first and second derivatives, with fixed sizes and with open ones."""
    for variant in given, runner.opened(given):
        first = gradient_of(variant)
        yield first
        yield gradient_of(first)


@pytest.mark.parametrize("transposed", [False, True])
def test_strides_paddings_and_dilations(agree, runner, effort, transposed):
    name = "conv_transpose1d" if transposed else "conv1d"
    cases = itertools.product([1, 2, 3, 5], [1, 2, 3], [0, 1, 2], [1, 2, 3], [1, 2])
    samples = [
        sample(
            f"F.{name}(x, w, stride={stride}, padding={pad}, dilation={step}, groups={groups})",
            x=[3, 4, 14],
            w=[4, 2 if transposed else 4 // groups, taps],
        )
        for taps, stride, pad, step, groups in list(cases)[:: 1 if effort > 1 else 11]
    ]
    agree(found for given in samples for found in with_orders(runner, given))


MOVES = {
    "F.conv2d(x, w, b, stride=(3, 2), padding=(1, 0), dilation=(1, 2)).tanh()": {
        "x": [2, 2, 9, 8],
        "w": [3, 2, 3, 2],
        "b": [3],
    },
    "F.conv2d(x, w, stride=2)": {"x": [2, 3, 7, 8], "w": [4, 3, 1, 1]},
    "F.conv2d(x, w, padding=1, groups=3).mean([2, 3])": {"x": [2, 3, 5, 2], "w": [3, 1, 3, 3]},
    "F.conv_transpose2d(x, w, None, 2, 1, 1).sin()": {"x": [2, 3, 4, 5], "w": [3, 2, 3, 3]},
    "F.linear(x.flatten(1), w, b).sigmoid()": {"x": [5, 2, 3, 4], "w": [7, 24], "b": [7]},
    "(x @ w.mT).softmax(-1) @ v": {"x": [2, 3, 5, 4], "w": [2, 1, 6, 4], "v": [6, 7]},
    "x @ x.T + (x[0] @ x[1])": {"x": [3, 4]},
    "x.view(-1, 6, 2).transpose(0, 1).reshape(3, -1).square()": {"x": [5, 4, 9]},
    "x.flatten(1).exp()": {"x": [2, 3, 4, 5]},
    "x[1:, ::2, 2, None, 1:-1:3].square()": {"x": [3, 5, 4, 9]},
    "x.flip(0, 1).roll((2, -7), (0, 1)).square()": {"x": [5, 3]},
    "x.repeat(2, 1, 3).repeat_interleave(2, 1).square()": {"x": [3, 4]},
    "torch.cat([x, y, x * x], 1) * torch.stack([x, x], 2).sum()": {"x": [2, 3], "y": [2, 4]},
    "F.pixel_shuffle(x, 2).square()": {"x": [2, 8, 3, 5]},
    "F.pad(x, (2, -1, 0, 3), value=2.0).square()": {"x": [2, 3, 5]},
    "F.pad(x, (2, 3, 1, 0), 'reflect').square()": {"x": [2, 3, 5]},
    "F.pad(x, (2, 3, 1, 0), 'replicate').square()": {"x": [2, 3, 5]},
    "F.pad(x, (2, 5, 1, 0), 'circular').square()": {"x": [2, 3, 5]},
    "F.avg_pool2d(x, 3, 2, 1, True, False).square()": {"x": [2, 3, 8, 7]},
    "F.max_pool2d(x, (3, 2), (2, 3), 1, (2, 1), True).square()": {"x": [2, 3, 8, 7]},
    "F.adaptive_avg_pool2d(x, (3, 9)).square()": {"x": [2, 3, 11, 7]},
    "F.adaptive_max_pool2d(x, (4, 2)).square()": {"x": [2, 3, 10, 7]},
    "(x - y) * s + y": {"x": [2, 1, 3], "y": [4, 1], "s": []},
    "F.layer_norm(x, [6], w, b)": {"x": [3, 4, 6], "w": [6], "b": [6]},
    "F.batch_norm(x, None, None, w, b, True)": {"x": [4, 3, 5], "w": [3], "b": [3]},
    "F.group_norm(x, 2, w, b)": {"x": [3, 4, 17], "w": [4], "b": [4]},
    "x.log_softmax(0) * x.logsumexp(1, True) * x.std(0)": {"x": [3, 5]},
}


@pytest.mark.parametrize("code", MOVES)
def test_moving_elements(agree, runner, code):
    agree(with_orders(runner, sample(code, **MOVES[code])))


EDGES = torch.tensor([-INF, -100, -6, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 20, 100, INF, NAN])
KINKED = """x.abs() x.clamp(0,6) x.clamp(min=0) x.clamp(max=1) x.clamp(3,1) F.relu(x) F.relu6(x)
F.hardtanh(x,0.,6.) F.leaky_relu(x) F.elu(x) F.celu(x,2.) F.selu(x) F.hardswish(x) F.hardsigmoid(x)
F.softshrink(x) F.hardshrink(x) F.threshold(x,1.,2.) F.softplus(x) F.mish(x) F.silu(x) F.gelu(x)
F.logsigmoid(x) x.tanh() x.sigmoid() x.sqrt() x.rsqrt() x.log() x.logit() x.logit(0.25) x.sinc()
x**0 x**1 x**2 x**2.5 0**x x.asin() x.acosh() x.atanh() torch.where(x>0,x.sqrt(),2*x)"""


def test_kinks_and_infinities(agree):
    agree(gradient_of(sample(code, x=EDGES)) for code in KINKED.split())


def test_second_derivatives_at_the_kink_of_an_elu(agree):
    first = gradient_of(
        sample("F.elu(x) + F.celu(x, 2.) + F.selu(x)", x=torch.tensor([-1.0, 0, 1]))
    )
    agree([gradient_of(first)])


def test_ties_of_two_operands(agree):
    values = torch.tensor([-2.0, 0.0, 1.0, 2.0, NAN])
    names = "maximum minimum fmax fmin clamp_min clamp_max logaddexp xlogy pow atan2 hypot div"
    agree(
        gradient_of(sample(f"torch.{name}(x, y)", x=x, y=y))
        for name in names.split()
        for x, y in [torch.cartesian_prod(values, values).T]
    )


def test_ties_of_extremes_and_zero_norms(agree):
    rows = [[2, 5, 5, 1], [3, 3, 3, 3], [0, 0, 0, 0], [1, -2, 0, 2], [-INF] * 4, [1, NAN, 7, 7]]
    x = torch.tensor(rows)
    extremes = ["x.amax(1)", "x.amin(1)", "x.max(1).values", "x.min(1).values", "x.max()"]
    extremes += ["x[:2].max()", "F.max_pool1d(x, 4)", "F.max_pool1d(x, 3, 1, 1)"]
    norms = [f"x.norm({p}, 1)" for p in ("2", "3", "0.5", "1", "inf")]
    agree(
        [gradient_of(sample(code, x=x)) for code in extremes]
        + [
            gradient_of(sample(code, x=x[:4]))
            for code in [*norms, "x.std(1)", "x.prod(1)", "F.normalize(x)"]
        ]
    )


def test_a_masked_term_gets_nothing(agree):
    code = "x.masked_fill(torch.arange(5) > torch.arange(4)[:, None], -inf).softmax(-1)"
    agree([gradient_of(sample(code, x=[4, 5]))])


def test_the_edges_of_losses(agree):
    edges, classes = torch.tensor([0.0, 0.5, 1.0]), torch.tensor([-100, 1, 0])
    x, y = torch.cartesian_prod(edges, edges).T
    logits = torch.tensor([[1, 2, 3], [-INF, 0, 4], [80, 0, -INF]])
    losses = "binary_cross_entropy binary_cross_entropy_with_logits kl_div huber_loss"
    samples = [sample(f"F.{name}(x, y, reduction='none')", x=x, y=y) for name in losses.split()]
    samples.append(sample("F.cross_entropy(x, y)", x=logits, y=classes))
    agree(gradient_of(given, ["x"]) for given in samples)


def test_a_dead_tap_meets_no_infinity(agree):
    given = gradient_of(sample("F.conv1d(x, w, stride=2)", x=[1, 1, 9], w=[1, 1, 3]), ["x"])
    given.tensors["g2"][0, 0, 1] = INF
    agree([given])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_an_extreme_of_a_narrow_product_is_found(runner, dtype):
    """Every column has a maximum, so the gradient by an offset is the cotangent's sum."""
    given = sample(
        "grad(amax(gelu(x @ w) * 1.75 + b, 1).float().sum(), b)", x=[4, 70, 32], w=[32, 24], b=[24]
    ).cast(dtype)
    assert runner.run(given, 1, runner.device)[0].tolist() == [4] * 24


def test_an_extreme_is_found_beside_a_coarse_product(runner):
    """Its elements are computed again inside the product of the backward pass."""
    given = sample("grad(amax(tanh(x / 4), 1).sum(), x) @ w", x=[64, 256], w=[256, 64])
    x, w = given.tensors.values()
    top, place = (x / 4).tanh().max(1)
    found = runner.run(given, 1, runner.device, "--precision", "tf32")[0]
    torch.testing.assert_close(found, (1 - top[:, None] ** 2) / 4 * w[place], rtol=2e-3, atol=0)


def test_what_is_differentiated(runner):
    def run(body, count=1):
        given = replace(
            sample("0", x=torch.tensor([1.0, 2.0])), code=f"f(x)\n}}\ndef f(x) {{{body}"
        )
        return [found.tolist() for found in runner.run(given, count, "reference")]

    assert run("return grad(sum(x * detach(x)), x)") == [[1, 2]]
    assert run("y = x * x; return grad(sum(y * y + x), [y, x])", 2) == [[2, 8], [5, 33]]
    assert run("y = x.clone(); return grad(sum(3 * y + x), y)") == [[3, 3]]
    assert run("y = x.contiguous(); return grad(sum(3 * y + x), y)") == [[4, 4]]
    assert run("y = x + 1; return grad(sum(x), y)") == [[0, 0]]
    assert run("return grad(sum(grad(sum(grad(sum(x ** 4), x)), x)), x)") == [[24, 48]]
    assert run("return grad(sum(x * grad(sum(x * x), x, create_graph=False)), x)") == [[2, 4]]
    assert run("y = x[:, None]; return grad(sum(grad(sum(y @ y.T), x) * x), y)") == [[[6], [6]]]


def test_dropout_keeps_its_mask(runner):
    given = Sample("f(x)\n}\ndef f(x) { y = dropout(x); return y, grad(sum(y), x)", {})
    kept, gradient = runner.run(replace(given, tensors={"x": torch.ones(64)}), 2, "reference")
    assert torch.equal(kept, gradient)
    assert set(kept.tolist()) == {0, 2}


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("grad(x * x, x)", "expected one element; take its sum, or give grad_outputs"),
        ("grad(x, x, x[:1])", "expected a tensor with the shape of"),
        ("grad([x, x], x, [x])", "found 1 grad_outputs, expected one for each of the 2"),
        ("grad(sum(x), 2)", "for 'inputs', expected a tensor or a list of tensors"),
        ("a=x, a=x", "'a' already names"),
        ("x=x", "'x' already names"),
        ("f(x)\n}\ndef f(x) { return y=x", "only a kernel's results can have names"),
    ],
)
def test_refusals(runner, code, message):
    with pytest.raises(RefusedError, match=message):
        runner.run(sample(code, x=[3]), 1, "reference")
