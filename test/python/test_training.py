"""The backward pass of torch.compile(backend="fusec"), as autograd and its users see it."""

import copy
import re
import weakref
from functools import partial

import pytest
import torch
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import fusec.pytorch.region
import fusec.pytorch.statistics
import fusec.pytorch.tape

MOVES = re.compile(r"aten::(empty.*|detach|view.*|as_strided|expand|clone|copy_|fill_|ones_like)")


def mlp(target, width=16):
    layers = nn.Linear(8, width), nn.Tanh(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 4)
    return nn.Sequential(*layers).to(target.tensors)


def gradients(loss, model, **keywords):
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return torch.autograd.grad(loss, weights, allow_unused=True, **keywords)


def pytorchs_arithmetic(function):
    with torch.autograd.profiler.profile() as profile:
        function()
    names = {event.name for event in profile.function_events if event.name.startswith("aten::")}
    return {name for name in names if not MOVES.fullmatch(name)}


def saved_by(function, *inputs):
    """The tensors that autograd holds after the call, each memory once."""
    saved = {}

    def note(tensor):
        saved[tensor.data_ptr()] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        function(*inputs)
    return list(saved.values())


class Residual(nn.Module):
    def __init__(self, depth, width=8):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))

    def forward(self, x):
        hidden = x
        for layer in self.layers:
            hidden = hidden + F.gelu(layer(F.layer_norm(hidden, x.shape[1:])))
        return hidden * x


def test_pytorch_does_no_arithmetic_in_the_backward_pass(compare, target):
    """Several specs use `x`, and one adds the gradient of the next."""
    check, x = compare(Residual(6)), target.randn(5, 8, requires_grad=True)
    assert check(x) == 2
    y, dy = check.compiled(x), target.randn(5, 8)
    assert not pytorchs_arithmetic(lambda: y.backward(dy))


@pytest.mark.parametrize(
    ("model", "is_shared"),
    [
        (lambda x, y: (x + y).tanh(), True),
        (lambda x, y: torch.add(x, y, alpha=2).tanh(), False),
        (lambda x, y: (x + y).tanh() * y, False),
        (lambda x, y: (x + y[:1]).tanh(), False),
    ],
)
def test_two_addends_share_their_gradient(compare, target, model, is_shared):
    check, (x, y) = compare(model), (target.randn(5, 8, requires_grad=True) for _ in range(2))
    check(x, y)
    dx, dy = torch.autograd.grad(check.compiled(x, y).sum(), (x, y))
    assert (dx.data_ptr() == dy.data_ptr()) == is_shared
    check.compiled(x, y).sum().backward()
    assert x.grad.data_ptr() != y.grad.data_ptr()


@pytest.mark.emulated
def test_second_derivatives_are_specs_too(target):
    x, w = (
        target.randn(2, 2, 5, 5, requires_grad=True),
        target.randn(3, 2, 3, 3, requires_grad=True),
    )

    def model(x, w):
        return F.conv2d(x, w, None, 2, 1).tanh().sum()

    found = []
    for function in (target.compile(model), model):
        slopes = torch.autograd.grad(function(x, w), [x, w], create_graph=True)
        weights = [slope.detach().cos() for slope in slopes]
        left = pytorchs_arithmetic(
            lambda: found.append(torch.autograd.grad(slopes, [x, w], weights))  # noqa: B023
        )
        assert bool(left) == (function is model)
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


def test_third_derivatives(target):
    x, w = target.randn(3, 4, requires_grad=True), target.randn(4, 4, requires_grad=True)

    def model(x, w):
        return (F.normalize(x @ w).sin() @ w).softmax(1)

    found = []
    for function in (target.compile(model), model):
        values = [function(x, w)]
        for _ in range(3):
            loss = sum(value.tanh().square().sum() for value in values)
            values = torch.autograd.grad(loss, [x, w], create_graph=True)
        found.append(values)
    torch.testing.assert_close(*found, rtol=2e-3, atol=1e-4)


def test_training_on_forces(target, launches):
    model, x = mlp(target), target.randn(5, 8, requires_grad=True)
    found = []
    for function in (target.compile(model), model):
        energy = function(x).sum()
        (forces,) = torch.autograd.grad(energy, x, create_graph=True)
        found.append(gradients(energy.square() + forces.square().sum(), model))
    torch.testing.assert_close(*found)
    # The weights' gradients are not computed along with the forces.
    assert [layout.shape for layout in launches[1].results] == [(5, 8)]


def test_saves_products_and_computes_the_rest_again(target):
    model, x = mlp(target), target.randn(5, 8)
    given = {each.data_ptr() for each in [x, *model.parameters()]}
    saved = saved_by(target.compile(model), x)
    assert [tuple(each.shape) for each in saved if each.data_ptr() not in given] == [(5, 16)] * 2


NORMS = {
    "batch": (lambda: nn.BatchNorm2d(16), (1, 16, 1, 1)),
    "instance": (lambda: nn.InstanceNorm2d(16, track_running_stats=True), (3, 16, 1, 1)),
    "group": (lambda: nn.GroupNorm(2, 16), (3, 2, 1, 1, 1)),
}


@pytest.mark.parametrize("precision", ["f32", "bf16"])
@pytest.mark.parametrize(("norm", "shape"), NORMS.values(), ids=NORMS.keys())
def test_saves_a_norms_statistics(compare, target, monkeypatch, norm, shape, precision):
    monkeypatch.setattr(fusec.pytorch.statistics, "_LEAST_BYTES", 0)
    monkeypatch.setattr(fusec.pytorch.tape, "_ALLOCATION", 0)
    dtype = torch.float32 if precision == "f32" else torch.bfloat16
    model = nn.Sequential(nn.Conv2d(2, 16, 3, bias=False), norm(), nn.Tanh()).to(dtype)
    check = compare(model, precision=precision)
    for batch in (3, 5):
        x = (target.randn(batch, 10, 10, 2, dtype=dtype) + 1).permute(0, 3, 1, 2)
        assert check(x.requires_grad_()) == 1
    x = x[:3].detach().requires_grad_()
    assert [each.shape for each in saved_by(check.compiled, x)].count(shape) == 2
    if precision == "f32":
        found = []
        for function in (check.compiled, check.eager):
            (slope,) = torch.autograd.grad(function(x).sin().sum(), x, create_graph=True)
            found.append(torch.autograd.grad(slope.square().sum(), x))
        torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)


def test_a_large_and_shallow_product_is_not_saved(target, monkeypatch):
    monkeypatch.setattr(fusec.kernel.Plan, "launch", lambda *_: None)
    x = torch.empty(16, 8, 256, 256, device=target.tensors)
    w, b = (target.randn(*shape, requires_grad=True) for shape in [(64, 8, 3, 3), (64,)])
    saved = saved_by(
        target.compile(lambda x, w, b: F.gelu(F.conv2d(x, w, b)).mean((2, 3))), x, w, b
    )
    assert {each.data_ptr() for each in saved} == {each.data_ptr() for each in (x, w, b)}


@pytest.mark.parametrize("multiply", [torch.matmul, partial(torch.einsum, "...ij,...jk->...ik")])
@pytest.mark.parametrize(("length", "head", "is_open"), [(1100, 192, False), (9, 128, True)])
def test_pairs_are_not_saved(target, monkeypatch, multiply, length, head, is_open):
    monkeypatch.setattr(fusec.kernel.Plan, "launch", lambda *_: None)
    inputs = [target.randn(2, length, head, requires_grad=True) for _ in "qkv"]
    for each in inputs * is_open:
        torch._dynamo.mark_dynamic(each, 1)
    attend = target.compile(lambda q, k, v: multiply(multiply(q, k.mT).softmax(-1), v))
    assert max(each.shape.count(length) for each in saved_by(attend, *inputs)) == 1


def test_a_product_that_a_scatter_stores_anyway_is_saved(target, monkeypatch):
    def messages(x, w, h, index):
        return torch.zeros_like(h).index_add(0, index, F.linear(x, w) * h[index])

    monkeypatch.setattr(fusec.kernel.Plan, "launch", lambda *_: None)
    shapes = [(1 << 17, 128), (96, 128), (64, 96)]
    x, w, h = (target.randn(*shape, requires_grad=True) for shape in shapes)
    saved = saved_by(target.compile(messages), x, w, h, x.new_zeros(len(x)).long())
    assert (len(x), 96) in [each.shape for each in saved]


def test_an_input_that_no_derivative_reads_is_freed(target):
    x = target.randn(4, 8, requires_grad=True)
    hidden = x * 2
    alive = weakref.ref(hidden)
    y = target.compile(lambda x: (x + 1).mean(0))(hidden)
    del hidden
    assert alive() is None
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], torch.full_like(x, 0.5))


@pytest.mark.parametrize("through_data", [True, False])
def test_a_teacher_may_change_before_the_backward_pass(target, through_data):
    student, teacher, x = mlp(target), mlp(target).requires_grad_(False), target.randn(4, 8)

    def loss(x):
        return (student(x) - teacher(x)).square().mean()

    eager, ours = loss(x), target.compile(loss)(x)
    for weight in teacher.parameters():
        (weight.data if through_data else weight).mul_(0.5)
    torch.testing.assert_close(gradients(ours, student), gradients(eager, student))


def test_a_weight_that_changes_before_the_backward_pass_raises(target):
    model = mlp(target)
    loss = target.compile(model)(target.randn(4, 8)).sum()
    with torch.no_grad():
        model[2].weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_caller_may_overwrite_a_result_that_eager_does_not_save(target):
    x, w = target.randn(4, 4, requires_grad=True), target.randn(4, 4, requires_grad=True)

    def model(x, w):
        y = x @ w
        return y, (y + 1).sin()

    found = []
    for function in (target.compile(model), model):
        y, z = function(x, w)
        found.append(torch.autograd.grad((y.mul_(3) * z).sum(), [x, w]))
    torch.testing.assert_close(*found)


def test_hooks_and_retain_grad_see_the_uses_inside_the_graph(target):
    model, x = mlp(target), target.randn(4, 8)

    def features_and_output(x):
        features = model[:2](x)
        return features, model[2:](features)

    found = []
    for function in (target.compile(features_and_output), features_and_output):
        model.zero_grad()
        features, y = function(x)
        features.register_hook(lambda gradient: -gradient)
        features.retain_grad()
        (inner,) = torch.autograd.grad(y.sum(), features, retain_graph=True)
        y.sum().backward()
        found.append([inner, features.grad, model[0].weight.grad])
    torch.testing.assert_close(*found)


def test_each_head_has_a_backward_pass_of_its_own(target):
    first, second = mlp(target), mlp(target)
    x = target.randn(4, 8, requires_grad=True)

    def heads(x):
        shared = x + 1
        return first[0](shared).sin().sum(), second[0](shared).cos().sum()

    found = []
    for function in (target.compile(heads), heads):
        a, b = function(x)
        found.append([torch.autograd.grad(a, x), torch.autograd.grad(b, [x, second[0].weight])])
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("chosen", [[0, 1, 2], [0, 2], [1]])
def test_heads_that_share_an_input_add_their_gradients_in_a_spec(target, chosen, dynamic):
    x = target.randn(5, 3, 4).transpose(1, 2).requires_grad_()

    def heads(x):
        return x.sin(), x.tanh().sum(1), x * x

    def derivatives(function):
        results = function(x)
        ends = [results[index] for index in chosen]
        ones = [torch.ones_like(end) for end in ends]
        return lambda **keywords: torch.autograd.grad(ends, x, ones, retain_graph=True, **keywords)

    if dynamic:
        torch._dynamo.mark_dynamic(x, 0)
    ours, eager = derivatives(target.compile(heads)), derivatives(heads)
    torch.testing.assert_close(ours(), eager())
    assert not pytorchs_arithmetic(ours)
    second = [torch.autograd.grad(f(create_graph=True)[0].square().sum(), x) for f in (ours, eager)]
    torch.testing.assert_close(*second)


def test_unused_results_and_frozen_weights(target):
    model, x = mlp(target), target.randn(4, 8)
    model[0].requires_grad_(False)
    model[2].bias.requires_grad_(False)

    def both(x):
        hidden = model[:4](x)
        return *torch.var_mean(hidden, 1), model[4](hidden)

    ours, eager = (gradients(call(x)[1].sum(), model) for call in (target.compile(both), both))
    assert [each is None for each in ours] == [False, True, True]
    torch.testing.assert_close(ours, eager)


def test_retain_graph(target):
    model = mlp(target)
    loss = target.compile(model)(target.randn(4, 8)).square().sum()
    first, second = gradients(loss, model, retain_graph=True), gradients(loss, model)
    assert all(map(torch.equal, first, second))
    with pytest.raises(RuntimeError, match="a second time"):
        gradients(loss, model)


@pytest.fixture
def scratch(monkeypatch):
    """The scratch parameters of each launch, which are spoilt once it is over."""
    monkeypatch.setattr(fusec.pytorch.region, "_LEAST_SCRATCH", 0)
    given, forward = [], fusec.pytorch.region._Pass.forward

    def run_and_spoil(step, inputs):
        results = forward(step, inputs)
        is_last = step.region.launch_for(step.sizes, True) is step.launch
        given.append([inputs[place] for place in step.region.scratch if is_last])
        for tensor in given[-1]:
            tensor.data.fill_(torch.nan)
        return results

    monkeypatch.setattr(fusec.pytorch.region._Pass, "forward", run_and_spoil)
    return given


@pytest.mark.parametrize("first", ["retain_graph", "create_graph", "is_grads_batched"])
def test_only_the_last_backward_pass_overwrites_what_was_saved(target, scratch, first):
    model = nn.Sequential(nn.Linear(700, 700), nn.GELU(), nn.Linear(700, 700)).to(target.tensors)
    x, found = target.randn(600, 700), []
    for call in (target.compile(model), model):
        y, weight = call(x).sum(), model[0].weight
        given = torch.ones(2, device=y.device) if first == "is_grads_batched" else None
        settings = {"retain_graph": given is None, first: True}
        found.append([*torch.autograd.grad(y, weight, given, **settings)])
        if given is None:
            found[-1] += torch.autograd.grad(y, weight)
    assert sum(map(bool, scratch)) == (first == "retain_graph")
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-3)


def test_a_region_overwrites_only_what_nothing_else_reads(target, scratch):
    layers = nn.Sequential(*(nn.Linear(8, 8) for _ in range(30))).to(target.tensors)

    def model(x):
        early = layers[:8](x)
        return layers[8:](early), early.T

    with torch.no_grad():
        x = target.randn(4, 8)
        torch.testing.assert_close(target.compile(model)(x), model(x))
    assert list(map(len, scratch)) == [0, 0, 1, 1]


def test_autocast_with_a_gradient_scaler(target):
    model, x = mlp(target), target.randn(16, 8)
    twin, scales = copy.deepcopy(model), []
    for owner, call in [(model, target.compile(model)), (twin, twin)]:
        scaler = torch.amp.GradScaler(target.tensors, init_scale=2.0**24, backoff_factor=2.0**-14)
        optimiser = torch.optim.SGD(owner.parameters(), lr=0.1)
        for _ in range(3):
            optimiser.zero_grad()
            with torch.autocast(target.tensors, torch.float16):
                loss = call(x).float().square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
        scales.append(scaler.get_scale())
    # The first step overflows, and is skipped.
    assert scales == [2.0**10] * 2
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("inside", [True, False], ids=["inside the graph", "around it"])
def test_checkpointing(target, inside, reentrant):
    model, x = mlp(target), target.randn(5, 8, requires_grad=True)

    def checkpointed(x, body=model):
        return checkpoint(body, x, use_reentrant=reentrant)

    compiled = target.compile(checkpointed if inside else model)
    ours = compiled if inside else lambda x: checkpointed(x, compiled)
    assert (5, 16) not in [each.shape for each in saved_by(ours, x)]
    found = []
    for function in (ours, model):
        model.zero_grad()
        function(x).square().sum().backward()
        found.append([weight.grad for weight in model.parameters()])
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("find_unused", [False, True])
def test_distributed_data_parallel(target, tmp_path, launches, monkeypatch, find_unused):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model, x = Residual(2, 600).to(target.tensors), target.randn(4, 600)
    expected = gradients(model(x).square().mean(), model)
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        # With small buckets, Dynamo gives the backend the graph in pieces.
        settings = {"bucket_cap_mb": 1, "find_unused_parameters": find_unused}
        compiled = target.compile(nn.parallel.DistributedDataParallel(model, **settings))
        for _ in range(2):
            model.zero_grad()
            compiled(x).square().mean().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert len(launches) > 4
    torch.testing.assert_close(tuple(weight.grad for weight in model.parameters()), expected)


def test_func_grad_inside_the_graph(compare, target):
    def model(x, w):
        def energy(x):
            return (F.linear(x, w).sin() * x.exp()).sum()

        def slope(x):
            return torch.func.grad(energy)(x).square().sum()

        return torch.func.grad(energy)(x) * 2, torch.func.grad(slope)(x)

    assert compare(model)(target.randn(4, 3), target.randn(3, 3, requires_grad=True)) > 2


def test_batches_of_gradients(target):
    model, x = mlp(target), target.randn(2, 8, requires_grad=True)
    compiled = target.compile(model)
    expected = torch.autograd.functional.jacobian(model, x)
    found = torch.autograd.functional.jacobian(compiled, x, vectorize=True)
    torch.testing.assert_close(found, expected)
    y, rows = compiled(x), torch.eye(8, device=x.device).view(8, 2, 4)
    (found,) = torch.vmap(lambda row: torch.autograd.grad(y, x, row, retain_graph=True))(rows)
    torch.testing.assert_close(found.view_as(expected), expected)


def test_a_sparse_gradient(target):
    x, rows = target.randn(6, 3, requires_grad=True), torch.tensor([1, 1, 4], device=target.tensors)
    found = [
        torch.autograd.grad(F.embedding(rows, function(x), sparse=sparse).sum(), x)
        for function, sparse in [(target.compile(torch.sin), True), (torch.sin, False)]
    ]
    torch.testing.assert_close(*found)


def test_strict_raises_for_a_sum_in_pytorchs_backward_pass(target):
    def model(x):
        return x.sin().expand(3, 4)

    x = target.randn(4)
    assert target.compile(model)(x).shape == (3, 4)
    with pytest.raises(BackendCompilerFailed, match=r"expand at .*: its gradient is a sum"):
        target.compile(model)(x.requires_grad_())


def test_explains_the_backward_pass(target, capsys):
    target.compile(mlp(target), explain=True)(target.randn(4, 8))
    forward, backward = capsys.readouterr().err.split("specs for its backward pass: 1")
    assert "specs for this graph: 1" in forward
    assert "grad(" in backward


def test_a_backward_spec_that_fails_to_compile_is_left_to_pytorch(target, monkeypatch):
    compile_spec = fusec.pytorch.region._kernel

    def refuse_gradients(spec, *options):
        if "grad(" in spec:
            raise fusec.InternalError("no schedule")
        return compile_spec(spec, *options)

    model, x = mlp(target), target.randn(4, 8)
    losses = [target.compile(model, strict=strict)(x).sin().sum() for strict in (False, True)]
    monkeypatch.setattr(fusec.pytorch.region, "_kernel", refuse_gradients)
    with pytest.warns(UserWarning, match="leaves a part to PyTorch: no schedule"):
        torch.testing.assert_close(
            gradients(losses[0], model), gradients(model(x).sin().sum(), model)
        )
    with pytest.raises(fusec.InternalError, match="no schedule"):
        gradients(losses[1], model)


@pytest.mark.parametrize("kink", [F.relu, lambda y: F.max_pool2d(y, 2), lambda y: y.min(1)[0]])
@pytest.mark.parametrize(("channels", "groups"), [(16, 1), (58, 2)])
@pytest.mark.emulated
def test_tf32_moves_nothing_across_a_kink_where_cudnn_would_not(target, kink, channels, groups):
    torch.manual_seed(0)
    layer = nn.Conv2d(channels, 64, 3, groups=groups).to(target.tensors)
    x = torch.randn(4, channels, 34, 34, device=target.tensors)
    found = gradients(target.compile(lambda x: kink(layer(x)), precision="tf32")(x).sum(), layer)
    wide = copy.deepcopy(layer).double()
    exact = gradients(kink(wide(x.double())).sum(), wide)
    assert (found[0] - exact[0]).norm() < 1e-3 * exact[0].norm()
