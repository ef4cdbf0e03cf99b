"""torch.compile(backend="fusec") against eager: results, strides, inputs, buffers and gradients."""

import re
from functools import partial

import pytest
import torch
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from fusec.pytorch.options import Options


def by_name(cases):
    return pytest.mark.parametrize("function", cases.values(), ids=cases.keys())


either_mode = pytest.mark.parametrize("grad", [False, True], ids=["inference", "autograd"])

# Each takes two tensors of shape [4, 6].
SPELLINGS = {
    "precedence": lambda x, y: (x - (y - x)) / (2 + y * y) - (-2) ** 2 * (-x) ** 2 - -1.5,
    "reflected": lambda x, y: 1 - 2**x + 1 / (y.abs() + 1) + x % 2,
    "keywords": lambda x, y: torch.add(input=x, other=y, alpha=2).softmax(dim=-1),
    "methods": lambda x, y: x.where(y > 0, y).clamp(min=-0.5).sum(1, keepdim=True),
    "truth values": lambda x, y: ((x > 0) & ~(y > 0), torch.where((x > 1) | (y < 0), x, 0.0)),
    "infinities": lambda x, y: x.masked_fill(y > 1, float("-inf")).softmax(1),
    "values of max": lambda x, y: x.max(1)[0] + torch.min(y, dim=1).values + torch.max(x, y).max(),
    "ties": lambda x, y: (z := x.clamp(max=0) * 2).max(1).values + z.amax(1) * y[:, 0],
    "tuples": lambda x, y: torch.var_mean(x.chunk(2, 1)[0] * y.split([3, 3], 1)[1], 1),
    "slices": lambda x, y: x[1:, None, ::2] + y[..., -1, :3],
    "products": lambda x, y: torch.addmm(x[:, :4], x, y.T, beta=0.5) @ x,
    "joins": lambda x, y: torch.cat([x, F.pad(y, (1, 0))[:, :6]]) + torch.stack((x, y)).view(8, 6),
    "constants": lambda x, y: torch.minimum(x, torch.tensor(0.25, device=x.device)) + y,
    "new tensors": lambda x, y: x + torch.arange(6, dtype=x.dtype, device=x.device) * y.size(0),
    "special": lambda x, y: (
        torch.special.expit(x) + F.logsigmoid(y) + F.gelu(x, approximate="tanh")
    ),
    "scans": lambda x, y: (x * y).cumsum(1).tanh() + x.cumprod(0) * y.logcumsumexp(-1),
    "attention": lambda x, y: F.scaled_dot_product_attention(x, y, x * y, is_causal=True),
    "transposed result": lambda x, y: x.T * 2 + y.T,
    "views of results": lambda x, y: ((z := x * y).T, z[1], z),
    "one result twice": lambda x, y: (z := x * y, z, x),
    "in place": lambda x, y: F.relu((x + 1).mul_(y), inplace=True),
    "in place by keyword": lambda x, y: torch.clamp_(min=y, input=x * 2),
    "dropout by keyword": lambda x, y: torch.dropout(input=x, p=1.0, train=True) + y,
    "idle dropout": lambda x, y: F.dropout(x, 0.5, training=False) * y,
    "transposes": lambda x, y: (
        x.T.T.view(2, 2, 6).mT.swapdims(0, 1).movedim(0, 2).ravel() + y.H[0, 0]
    ),
    "other names": lambda x, y: (
        torch.special.erf(x.absolute()).multiply(torch.arctan(y)).negative()
    ),
    "operators of ATen": lambda x, y: torch.ops.aten.mul_.Tensor(z := x + 1, y.detach()) + z,
    "losses": lambda x, y: F.mse_loss(x, y, reduction="none") + F.l1_loss(x, y, reduction="sum"),
    "in place, defined by another": lambda x, y: (
        F.selu(F.relu6(x * 9, True) - y, True).add(1).square_()
    ),
    "in place through a reshape": lambda x, y: (z := x * y).flatten().relu_()[:6] * 2 + z,
    "in place on a transpose": lambda x, y: (x.T * 2).add_(y.reshape(6, 4)),
    "overwritten": lambda x, y: (x * 2).copy_(y[0]) + (y * 2).fill_(3) + x.new_ones(6),
    "wholly overwritten": lambda x, y: (x * y).copy_(y.detach()) + 1,
    "write through idle dropout": lambda x, y: F.dropout(z := x * y, 0.5, False).sub_(2) * z,
}


@either_mode
@by_name(SPELLINGS)
def test_one_spec_covers(compare, target, function, grad):
    x, y = (target.randn(4, 6, requires_grad=grad) for _ in range(2))
    assert compare(function)(x, y) == 1


def write_through_a_view(x, y):
    z = x * 2
    z[1].add_(y[0])
    return z + 1


def read_an_old_view(x, y):
    z = x * 2
    row = z[0]
    z.mul_(y)
    return row + 1, z


def assign_to_a_slice(x, y):
    z = x * y
    before = z + 1
    z[:, :2] = y[:, 2:4].exp()
    return before, z * 2


def pytorch_writes_between_reads(x, y):
    z = x.clone()
    before = z + y
    z.renorm_(2, 1, 1)
    return before + z


def gain_a_gradient(x, y):
    z = torch.zeros_like(x) + 1
    torch._foreach_add_([z], [y])
    return z * z


def write_after_a_pause(x, y):
    z = x + y
    with torch.no_grad():
        z.mul_(0.5)
    return z * y


def write_twice_through_a_view(x, y):
    z = F.hardtanh(x.T.reshape(24).view(4, 6), inplace=True)
    before = z.tanh()
    with torch.no_grad():
        z.mul_(0.5)
    return before * y, z


def change_a_shape_in_place(x, y):
    z = x + y
    before = z.sum(0)
    z.t_()
    return before * y, z * 2


def pause_autograd(x, y):
    with torch.no_grad():
        scale = (x * y).abs().amax()
    return x / scale + y


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def catch_a_gradient(x, y):
    z = x * y
    if z.requires_grad:
        z.register_hook(lambda gradient: gradient * 3)
    return z.sin() + x


def branch_on_data(x, y):
    z = x * y
    return z.exp() if z.sum() > 0 else z.sin()


MIXED = {
    function.__name__: function
    for function in [
        write_through_a_view,
        read_an_old_view,
        assign_to_a_slice,
        pytorch_writes_between_reads,
        gain_a_gradient,
        write_after_a_pause,
        write_twice_through_a_view,
        change_a_shape_in_place,
        pause_autograd,
        catch_a_gradient,
        branch_on_data,
    ]
} | {
    "broadcast result": lambda x, y: (x.sum(0) + y[0]).expand(3, 6),
    "two heads": lambda x, y: ((z := x * y).flatten().relu_() * 2, z + 1, z),
    "detach": lambda x, y: (x * y).detach() * x + y.data,
    "own gradient": lambda x, y: Reverse.apply(x * y) + x,
    "checkpoint": lambda x, y: checkpoint(torch.sin, x * y, use_reentrant=False) * y,
    "vmap": lambda x, y: torch.vmap(lambda a, b: (a * b).sum())(x, y) * 2,
    "func.grad": lambda x, y: torch.func.grad(lambda a: (a * y).sin().sum())(x) * 2,
    "cond": lambda x, y: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * y,)) + 1,
    "write through detach": lambda x, y: (z := x + y, z.detach().mul_(3), z * y),
    "write to PyTorch's result": lambda x, y: (x * y).renorm(2, 0, 1).relu_() + 1,
    "unknown operator": lambda x, y: (x * y).renorm(2, 1, 1).tanh() + x,
    "indices of max": lambda x, y: y.gather(1, (x * 2).max(1, keepdim=True)[1]) + 1,
    "views of constants": lambda x, y: (
        torch.tensor(3.0, device=x.device).view(1),
        torch.tensor(2.0, device=x.device).expand(6) * x + y,
    ),
    "sum of truths": lambda x, y: ((x > 0) + (y > 0)) * x,
    "float64": lambda x, y: (x.double() * 3).to(y.dtype) + y,
    "sized by data": lambda x, y: (x * 2)[y > 0].exp(),
}


@either_mode
@by_name(MIXED)
def test_shares_the_work_with_pytorch(compare, target, function, grad):
    x, y = (target.randn(4, 6, requires_grad=grad) for _ in range(2))
    assert compare(function, strict=False)(x, y) >= 1


def test_updates_inputs_in_place(compare, target):
    def step(x, y):
        before = x * 2
        x += y
        y[0].relu_()
        return before, x * y, x

    assert compare(step)(target.randn(4, 6), target.randn(4, 6)) >= 1


IDLE = {
    "dropout": nn.Dropout(),
    "dropout2d": nn.Dropout2d(),
    "alpha dropout": nn.AlphaDropout(),
    "conversion": lambda x: x.to(x.dtype).float().type_as(x),
    "reshape": lambda x: x.flatten(3).contiguous(),
    "atleast_2d": torch.atleast_2d,
}


@by_name(IDLE)
def test_a_write_reaches_the_input_of_a_call_that_does_nothing(compare, target, function):
    idle = function.eval() if isinstance(function, nn.Module) else function
    assert compare(lambda x: (F.relu(idle(x), inplace=True) * 2, x.exp()))(target.randn(2, 3, 2, 2))


MIXED_TYPES = {
    "matmul": lambda a, b: a @ b,
    "bmm": torch.bmm,
    "linear": lambda a, b: F.linear(a, b[0]),
    "bias": lambda a, b: F.conv1d(a, a, b[0, 0, :2]),
    "prelu": lambda a, b: F.prelu(a, b[0, 0]),
    "layer_norm": lambda a, b: F.layer_norm(b, [4], a[0, 0]),
}


@by_name(MIXED_TYPES)
def test_refuses_the_types_that_eager_does(target, function):
    a, b = target.randn(2, 4, 4, dtype=torch.float16), target.randn(2, 4, 4)
    for call in (function, target.compile(function, strict=False), target.compile(function)):
        with pytest.raises(RuntimeError, match=r"(?i)type|half") as raised:
            call(a, b)
        assert "strict" not in str(raised.value)


def test_a_number_that_eager_refuses_does_not_condemn_others(target, launches):
    x, mask = target.randn(2, 3, 4, 5, 2, dtype=torch.float16), target.randn(2) > 0

    def fill(value):
        return target.compile(lambda x, mask: x.masked_fill(mask, value))

    for _ in range(2):
        with pytest.raises(RuntimeError, match="overflow"):
            fill(-1e9)(x, mask)
        torch.compiler.reset()
        found = fill(-torch.inf)(x, mask)
        assert torch.equal(found, x.masked_fill(mask, -torch.inf))
        assert launches.pop()
        torch.compiler.reset()


def test_examples_that_do_not_fit_in_memory_refuse_nothing(compare, target, monkeypatch):
    def run_out(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("fusec.pytorch.support._ACCEPTED", set())
    monkeypatch.setattr("fusec.pytorch.support._run_on_examples", run_out)
    assert compare(torch.mul)(target.randn(4), target.randn(4) > 0) == 1


@pytest.mark.filterwarnings("ignore:This overload")
def test_old_spellings_mean_what_they_do_in_eager(compare, target):
    def model(x, y, s):
        return torch.addcdiv(x, 0.5, y, s), torch.add(x, 2, y), x.addcmul(3, y, s)

    assert compare(model)(target.randn(4), target.randn(4), target.randn() + 3) == 1


class Centred(nn.Module):
    """Reads its state, and then has `change` write to it."""

    def __init__(self, change):
        super().__init__()
        self.norm, self.change = nn.BatchNorm1d(6, affine=False), change
        self.shift = nn.Parameter(torch.ones(6))

    def forward(self, x):
        y = (x - self.norm.running_mean + self.shift).sin().renorm(2, 0, 1)
        self.change(self, y)
        return y


CHANGES = {
    "a norm's update": lambda model, y: model.norm(y),
    "a buffer's data": lambda model, y: model.norm.running_mean.data.mul_(0.5),
    "a weight's data": lambda model, y: model.shift.data.mul_(0.5),
    "outside the graph": torch.compiler.disable(lambda model, y: model.norm(y)),
}


@by_name(CHANGES)
def test_the_gradient_sees_state_as_it_was_read(compare, target, function):
    assert compare(Centred(function), strict=False)(target.randn(4, 6, requires_grad=True)) >= 1


def test_the_caller_may_overwrite_an_input(target):
    x = target.randn(5, requires_grad=True)
    hidden = x * 2
    hidden += target.compile(torch.tanh)(hidden)
    hidden.sum().backward()
    torch.testing.assert_close(x.grad, 4 - 2 * (2 * x).tanh() ** 2)


def test_inputs_that_overlap(target):
    def step(x, y):
        x.mul_(2)
        return y + 1

    x = target.randn(8)
    expected = step(*(lambda x: (x[:6], x[2:]))(x.clone()))
    assert torch.equal(target.compile(step)(x[:6], x[2:]), expected)


def block():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    )


@pytest.mark.emulated
def test_trains_and_then_evaluates(compare, target):
    model = block()
    # A bias before a norm has no gradient but rounding errors.
    model[0].bias = None
    check = compare(model)
    for _ in range(2):
        assert check(target.randn(2, 3, 6, 6)) == 1
    assert model[1].num_batches_tracked == 2
    for each in (check.model, check.eager, check.exact):
        each.eval()
    assert check(target.randn(2, 3, 6, 6)) == 1


NORMS = {
    "momentum": lambda: nn.BatchNorm1d(3, eps=0.1, momentum=0.7),
    "no statistics": lambda: nn.BatchNorm1d(3, track_running_stats=False),
    "tracked instances": lambda: nn.InstanceNorm1d(3, affine=True, track_running_stats=True),
    "one norm twice": lambda: nn.Sequential(norm := nn.BatchNorm1d(3), nn.Tanh(), norm),
}


@by_name(NORMS)
def test_buffers_update_as_in_eager(compare, target, function):
    check = compare(function())
    for _ in range(3):
        assert check(target.randn(4, 3, 5)) >= 1


@pytest.mark.parametrize("weights_too", [False, True])
def test_channels_last(compare, target, weights_too):
    order = torch.channels_last if weights_too else torch.contiguous_format
    x = target.randn(2, 3, 6, 6).contiguous(memory_format=torch.channels_last)
    assert compare(block().eval().to(memory_format=order))(x) == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["fusec's", "PyTorch's"])
def test_contiguous_holds_where_dynamo_has_other_strides(compare, target, dtype):
    def flat(x):
        return F.pad(x, (1, 1, 1, 1), "reflect").contiguous().view(2, -1).float() * 2

    x = target.randn(2, 3, 4, 4, dtype=dtype).contiguous(memory_format=torch.channels_last)
    assert compare(flat, strict=False)(x.requires_grad_()) == 1


def test_strided_inputs(compare, target):
    x = target.randn(6, 4, 10)[:, :, ::2].permute(2, 0, 1)
    assert compare(lambda x, y: x.tanh() + y)(x, target.randn(4).expand(6, 4)) == 1


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features, self.head = block().eval(), nn.LayerNorm(4 * 3 * 3)

    def forward(self, x):
        return self.head(self.features(x).view(x.size(0), -1)) / x.shape[0]


@pytest.mark.emulated
def test_batch_sizes_share_a_spec(compare, target, specs):
    check = compare(Classifier())
    for batch in (2, 3, 4, 7):
        assert check(target.randn(batch, 3, 6, 6)) == 1
    # Dynamo takes the first size to be fixed, and so divides by a number. Each has a backward pass.
    assert len(specs) == 4


@pytest.mark.parametrize(("sizes", "kernels"), [((8, 5, 6, 40), 1), ((2, 40, 3), 2), ((1, 2), 2)])
def test_a_batch_of_like_size_shares_the_first_kernel(compare, target, specs, sizes, kernels):
    check = compare(lambda x: x.view(x.size(0), -1).softmax(1))
    for batch in sizes:
        assert check(target.randn(batch, 3, 2)) == 1
    assert len(specs) == kernels


# The function, the shapes of its inputs, and those in its spec.
BATCHES = {
    "two inputs": (lambda x, y: x * y, [[4, 3], [4, 1]], ["N, 3", "N, 1"]),
    "one row": (lambda x: x.exp(), [[1, 3]], ["1, 3"]),
    "square weight": (lambda x, w: F.linear(x, w), [[4, 4], [4, 4]], ["N, 4", "4, 4"]),
    "module": (nn.Sequential(nn.Linear(4, 4), nn.PReLU(4)), [[4, 4]], ["N, 4", "4, 4", "4", "4"]),
    "reshaped": (lambda x: x.reshape((4, 6)).sum(1), [[4, 3, 2]], ["N, 3, 2"]),
    "merged": (lambda x: x.view(-1, 2).sum(1), [[4, 3, 2]], ["N, 3, 2"]),
    "hidden": (lambda x: x.view(12, 2).sum(1), [[4, 3, 2]], ["4, 3, 2"]),
    "merged, then hidden": (lambda x: x.view(-1, 2).view(12, -1).exp(), [[4, 3, 2]], ["4, 3, 2"]),
    "wrong guess": (lambda x, y: x + y, [[4, 4], [4]], ["N, 4", "N"]),
    "split": (lambda x: x.split(3)[1].exp(), [[4, 3]], ["N, 3"]),
    "clamped slice": (lambda x: x[:9].sum(0), [[4, 3]], ["N, 3"]),
}


@pytest.mark.parametrize(("function", "shapes", "declared"), BATCHES.values(), ids=BATCHES.keys())
def test_the_batch_is_named_from_the_start(compare, target, specs, function, shapes, declared):
    assert compare(function)(*(target.randn(*shape) for shape in shapes)) == 1
    (spec,) = (spec for spec, *_ in specs if "grad(" not in spec)
    assert re.findall(r"f32\[(.*?)\]", spec) == declared


@either_mode
def test_every_size_dynamic(compare, target, grad):
    check = compare(block().eval().requires_grad_(grad), dynamic=True)
    for shape in [(2, 3, 6, 8), (5, 3, 9, 7), (1, 3, 4, 4)]:
        assert check(target.randn(*shape)) == 1


@pytest.mark.parametrize("dynamic", [True, None])
def test_training_on_other_lengths_traces_nothing_new(compare, target, dynamic):
    model = nn.Sequential(*(nn.Linear(8, 8, bias=False) for _ in range(6)))
    check = compare(model, dynamic=dynamic)
    for shape in [(3, 10, 8), (5, 7, 8)]:
        assert check(target.randn(*shape)) == 2
    with torch.compiler.set_stance("fail_on_recompile"):
        assert check(target.randn(6, 13, 8)) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.interpolate(x, (x.shape[2] + 1, 2 * x.shape[3]), mode="bilinear"),
        lambda x: torch.constant_pad_nd(x, [x.shape[0], 1], 2.0),
        lambda x: torch.lerp(x, x[0, 0, 0], 0.4),
    ],
)
def test_training_with_open_sizes_that_eagers_kernels_refuse(compare, target, function):
    check = compare(function, dynamic=True)
    for shape in [(2, 3, 6, 8), (5, 3, 9, 7)]:
        assert check(target.randn(*shape, requires_grad=True)) == 1


def last_of_some_rows(x):
    return x[x.sum(1) > -99][-1] * 2


def rows_that_a_product_counts(x):
    rows = x.repeat_interleave((x.sum(1) > 99).long() + 1, 0)
    return rows.mT @ x


@pytest.mark.parametrize(
    "function",
    [lambda x: x * x.max().item(), last_of_some_rows, rows_that_a_product_counts],
)
def test_numbers_and_sizes_from_data_inside_a_graph(compare, target, function):
    with torch._dynamo.config.patch(
        capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True
    ):
        assert compare(function, strict=False)(target.randn(5, 4, requires_grad=True)) >= 1


@pytest.mark.parametrize(
    ("dtype", "fitting", "large"),
    [(torch.float16, (0.5, -1e4, 3.0), -1e9), (torch.uint8, (2, 200, 7), 300)],
)
@pytest.mark.parametrize(
    "fill", [lambda x, v: x.masked_fill(x > 2, v), lambda x, v: torch.full_like(x, v) * x]
)
def test_a_number_that_changes_must_fit_what_it_fills(target, specs, fill, dtype, fitting, large):
    x, compiled = torch.arange(6, device=target.tensors).to(dtype), target.compile(fill)
    for value in fitting:
        assert torch.equal(compiled(x, value), fill(x, value))
    assert len(specs) == 2
    for call in (fill, compiled):
        with pytest.raises(RuntimeError, match="overflow"):
            call(x, large)


def test_numbers_that_change(compare, target):
    check = compare(lambda x, scale, count: x[:count] * scale + count)
    for scale, count in [(0.5, 2), (-1.25, 3), (3.0, 4), (0.1, 5)]:
        assert check(target.randn(6, 3), scale, count) == 1


def test_a_number_is_not_changed_in_place(compare, target):
    def scaled(x, scale):
        scale *= x
        return scale + x

    check = compare(scaled)
    for scale in (0.5, 0.75, 3.0):
        assert check(target.randn(4), scale) == 1


def test_empty_batch(compare, target):
    assert compare(nn.Linear(3, 4).requires_grad_(False))(target.randn(0, 3)) == 1


@pytest.mark.parametrize("precision", ["bf16", "f16"])
def test_16_bits(compare, target, precision):
    dtype = {"bf16": torch.bfloat16, "f16": torch.float16}[precision]
    model = nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.LayerNorm(24)).to(dtype)
    assert compare(model, precision=precision)(target.randn(8, 16, dtype=dtype)) == 1


def test_inference_mode(compare, target):
    check = compare(block().eval())
    with torch.inference_mode():
        compiled, x = check.compiled, target.randn(2, 3, 6, 6)
        torch.testing.assert_close(compiled(x), check.eager(x))
    assert len(check.launches) == 1


def test_second_derivatives(target):
    x = target.randn(5, requires_grad=True)
    (slope,) = torch.autograd.grad(target.compile(torch.sin)(x).sum(), x, create_graph=True)
    torch.testing.assert_close(torch.autograd.grad(slope.sum(), x)[0], -x.sin())


def test_forward_mode(target):
    x, tangent = target.randn(5), target.randn(5)
    compiled = target.compile(lambda x: x.sin())
    compiled(x)
    with forward_ad.dual_level():
        found = forward_ad.unpack_dual(compiled(forward_ad.make_dual(x, tangent))).tangent
    torch.testing.assert_close(found, x.cos() * tangent)


def test_follows_the_tf32_switches(target, specs, request):
    backends = torch.backends
    switch = backends.cuda.matmul if target.tensors == "cuda" else backends.mkldnn.matmul
    request.addfinalizer(partial(setattr, switch, "fp32_precision", switch.fp32_precision))
    x, product = target.randn(8, 8), target.compile(lambda x: x @ x)
    for setting, precision in [("ieee", "f32"), ("tf32", "tf32")]:
        switch.fp32_precision = setting
        specs.clear()
        product(x)
        assert [used for _, used, *_ in specs] == [precision]


@pytest.mark.parametrize(("has_cudnn", "precision"), [(True, "tf32"), (False, "f32")])
def test_a_convolution_without_cudnn_follows_the_switch_of_cublas(has_cudnn, precision):
    with torch.backends.cudnn.flags(enabled=has_cudnn, allow_tf32=True):
        assert Options().precision_for(torch.device("cuda"), "conv") == precision


def with_a_gap(x):
    return x.relu().lgamma()


def test_strict_names_the_call_and_its_line(target):
    line = with_a_gap.__code__.co_firstlineno + 1
    with pytest.raises(BackendCompilerFailed, match=rf"lgamma at .*py:{line}: the language has no"):
        target.compile(with_a_gap)(target.randn(4))


def test_explains_on_request(target, capsys):
    target.compile(with_a_gap, strict=False)(target.randn(4))
    assert not capsys.readouterr().err
    target.compile(with_a_gap, strict=False, explain=True)(target.randn(4))
    explanation = capsys.readouterr().err
    assert "return relu(x)" in explanation
    assert "Left to PyTorch:\n  lgamma at" in explanation


def test_cpu_tensors_stay_with_pytorch_by_default(launches):
    x = torch.randn(4)
    assert torch.equal(torch.compile(with_a_gap, backend="fusec")(x), with_a_gap(x))
    assert not launches
    with pytest.raises(BackendCompilerFailed, match='"device": "emulator"'):
        torch.compile(with_a_gap, backend="fusec", options={"strict": True})(x)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"strcit": True}}, "no option 'strcit'"),
        ({"options": {"device": "cpu"}}, "found 'cpu' for 'device'"),
        ({"mode": "max-autotune"}, "no mode 'max-autotune'"),
    ],
)
def test_refuses_unknown_settings(settings, message):
    with pytest.raises(BackendCompilerFailed, match=message):
        torch.compile(with_a_gap, backend="fusec", **settings)(torch.ones(2))
