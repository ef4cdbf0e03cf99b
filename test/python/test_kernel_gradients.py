"""Gradients of kernels from fusec.compile, in PyTorch."""

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F

import fusec

SPEC = "kernel k(x: f32[N, K], w: f32[K, 3], a: f32) { y = tanh(x @ w); return a * y, sum(y * y) }"


def in_pytorch(x, w, a):
    y = torch.tanh(x @ w)
    return a * y, (y * y).sum()


def derivatives(function, inputs, order=1):
    """The results, and those of each order."""
    found = [function(*inputs)]
    leaves = [each for each in inputs if isinstance(each, torch.Tensor) and each.requires_grad]
    for level in range(order):
        values = found[-1] if isinstance(found[-1], tuple) else [found[-1]]
        loss = sum(value.sin().sum() for value in values)
        found.append(torch.autograd.grad(loss, leaves, create_graph=level + 1 < order))
    return found


@pytest.fixture
def kernel(target):
    return fusec.compile(SPEC, device=target.device)


@pytest.fixture
def inputs(target):
    return target.randn(4, 5, requires_grad=True), target.randn(5, 3, requires_grad=True)


def assert_agree(ours, eager, inputs, order=1):
    found, expected = (derivatives(each, inputs, order) for each in (ours, eager))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.emulated
def test_twice(kernel, inputs):
    assert_agree(kernel, in_pytorch, [*inputs, 0.5], order=2)


def test_one_result_and_one_argument(kernel, inputs):
    x, w = inputs
    assert_agree(lambda *a: kernel(*a)[1], lambda *a: in_pytorch(*a)[1], [x.detach(), w, 2])


def test_a_number_given_as_a_tensor(kernel, inputs):
    assert_agree(kernel, in_pytorch, [*inputs, torch.tensor(0.5, requires_grad=True)], order=2)


@pytest.mark.emulated
def test_other_batches_share_the_backward_kernel(kernel, inputs, target, launches):
    for batch in (4, 7, 0):
        assert_agree(kernel, in_pytorch, [target.randn(batch, 5, requires_grad=True), inputs[1], 3])
    assert len({fusec._native.text(plan.handle, 0) for plan in launches}) == 2


# Each gives sin(x) * x, of shape [2, 3, 4].
SPELLINGS = {
    "a new value for a parameter": "kernel k(x: f32[A, B, C]) { y = x; x = sin(x); return x * y }",
    "leading axes": "kernel k(x: f32[..., 4],) { return sin(x) * x, }",
    "channels last": "kernel k(x: f32[N, 3, 4] channels_last) { return channels_last(sin(x) * x) }",
    "a list of one": "kernel k(x: f32[N, 3, 4]) { return (sin(x) * x,) }",
    "one chunk": "kernel k(x: f32[N, 3, 4]) { return chunk(sin(x) * x, 1, 1) }",
    "a name": "kernel k(x: f32[N, 3, 4]) { return product = sin(input=x) * x; }",
    "operators' names": "kernel k(grad: f32[F, 3, 4]) { numel = grad; return sin(grad) * numel }",
    "lines": """# kernel k() { return "
        def kernel_k(x) { return sin(x) }
        kernel k(
          x: f32[N, 3, 4]  # return (
        ) {
          if x.ndim == 2 { return x } else {
            return x |> kernel_k  # }
              |> mul(x \\
            ) |>
              pad([0, 0], "constant")
          }
        }""",
    "curly": "kernel\xa0k(x: f32[N, 3, 4]) {\r\n return pad(sin(x) * x, [0, 0], “constant”)\r}",
}


@pytest.mark.parametrize("spec", SPELLINGS.values(), ids=SPELLINGS.keys())
def test_any_spelling(target, spec):
    x = target.randn(2, 4, 3).transpose(1, 2).requires_grad_()
    assert_agree(fusec.compile(spec, device=target.device), lambda x: x.sin() * x, [x], order=2)


def test_one_kernel_of_a_file_in_utf_16(target, tmp_path):
    text = "const P = 2\nkernel a(x: f32[N]) { return x }\nkernel b(x: f32[N]) { return x ** P }"
    (tmp_path / "k.fuse").write_text(text, encoding="utf-16")
    kernel = fusec.load(tmp_path / "k.fuse", device=target.device, kernel="b", P=3)
    assert_agree(kernel, lambda x: x**3, [target.randn(4, requires_grad=True)])


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, w):
        return self.function(x, w)


TRACERS = {
    "eager backend": lambda f, *_: torch.compile(f, backend="eager", fullgraph=True),
    "AOTAutograd": lambda f, *_: torch.compile(f, backend="aot_eager", fullgraph=True),
    "make_fx": lambda f, *inputs: make_fx(Calling(f))(*inputs),
    "export": lambda f, *inputs: torch.export.export(Calling(f), inputs).module(),
}


@pytest.mark.parametrize("name", [*TRACERS, "fusec"])
def test_inside_a_traced_program(kernel, inputs, target, name):
    def model(x, w, call=kernel):
        y, total = call(x.cos(), w, 2)
        return y * total

    traced = TRACERS[name](model, *inputs) if name in TRACERS else target.compile(model)
    # AOTAutograd has no second derivatives.
    order = 1 if name == "AOTAutograd" else 2
    assert_agree(traced, lambda x, w: model(x, w, in_pytorch), inputs, order)


def test_new_batches_and_numbers_are_not_traced_again(kernel, target):
    compiled = torch.compile(lambda *a: kernel(*a)[1], backend="aot_eager", fullgraph=True)
    w = target.randn(5, 3)
    for step, batch in enumerate([4, 6, 7, 9]):
        inputs = [target.randn(batch, 5, requires_grad=True), w, step + 0.5]
        with torch.compiler.set_stance("fail_on_recompile" if step > 1 else "default"):
            assert_agree(compiled, lambda *a: in_pytorch(*a)[1], inputs)


def test_the_operator_passes_pytorchs_checks(kernel, inputs):
    from fusec.pytorch import custom_op

    arguments = kernel.description, [*inputs, torch.tensor(2.0)], None
    assert set(torch.library.opcheck(custom_op._run, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("compiled", [False, True])
def test_integers_among_the_arguments_and_results(target, compiled):
    spec = (
        "kernel k(x: f32[N, 3], i: i64[N], n: i32) { return argmax(x, 1), n * cross_entropy(x, i) }"
    )
    kernel = fusec.compile(spec, device=target.device)
    call = torch.compile(lambda *a: kernel(*a), backend="aot_eager") if compiled else kernel
    inputs = [
        target.randn(2, 3, requires_grad=True),
        torch.tensor([2, 0], device=target.tensors),
        3,
    ]
    assert torch.equal(call(*inputs)[0], inputs[0].argmax(1))
    assert_agree(lambda *a: call(*a)[1], lambda x, i, n: n * F.cross_entropy(x, i), inputs)


def test_a_result_that_is_a_number(target):
    kernel = fusec.compile("kernel k(x: f32[N]) { return x * x, N / 4 }", device=target.device)
    x = target.randn(2, requires_grad=True)
    assert_agree(lambda x: torch.div(*kernel(x)), lambda x: 2 * x * x, [x])


def test_make_fx_records_the_backward_pass(kernel, inputs):
    def forces(x, w, call=kernel):
        return torch.autograd.grad(call(x, w, 1)[1], x)

    traced = make_fx(Calling(forces))(*inputs)
    x, w = (torch.randn_like(each).requires_grad_() for each in inputs)
    torch.testing.assert_close(traced(x, w), forces(x, w, in_pytorch))


def test_sizes_stay_symbolic_where_they_can(target):
    spec = "kernel k(x: f32[N, L], y: f32[N, 1]) { return x[:, 2:] * y, avg_pool1d(x[None], POOL) }"
    for pool, graphs in [(1, 2), (2, 3)]:
        kernel, seen = fusec.compile(spec, device=target.device, POOL=pool), []

        def backend(module, _, seen=seen):
            seen.append(module)
            return module

        def shapes(x, y, kernel=kernel):
            return [each.new_ones(each.shape) for each in kernel(x, y)]

        torch.compiler.reset()
        compiled = torch.compile(shapes, backend=backend, fullgraph=True)
        for rows, length in [(3, 6), (4, 8), (5, 9), (7, 9)]:
            found = compiled(target.randn(rows, length), target.randn(rows, 1))
            assert [each.shape for each in found] == [(rows, length - 2), (1, rows, length // pool)]
        assert len(seen) == graphs


def test_func_transforms(kernel, inputs, target):
    x, w = (each.detach() for each in inputs)

    def observe(call):
        def total(x):
            return call(x, w, 1)[1]

        return torch.func.jacrev(torch.func.grad(total))(x), torch.vmap(total)(torch.stack([x, -x]))

    torch.testing.assert_close(observe(kernel), observe(in_pytorch), rtol=1e-4, atol=1e-4)
    ours, eager = (torch.func.grad(lambda x, f=f: f(x, w, 1)[1]) for f in (kernel, in_pytorch))
    for inside in (torch.compile(ours, backend="aot_eager", fullgraph=True), target.compile(ours)):
        torch.testing.assert_close(inside(x), eager(x))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("seed", [None, 2**63 + 5])
def test_the_gradient_uses_dropouts_own_mask(target, compiled, seed):
    kernel = fusec.compile("kernel k(x: f32[N]) { return dropout(x) }", device=target.device)

    def drop(x):
        return kernel(x, seed=seed)

    call = torch.compile(drop, backend="aot_eager", fullgraph=True) if compiled else drop
    x = torch.ones(200, device=target.tensors, requires_grad=True)
    torch.manual_seed(3)
    y = call(x)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
    assert torch.equal(call(x), y) == (seed is not None)
    torch.manual_seed(3)
    assert torch.equal(drop(x.detach()), y)


@pytest.mark.parametrize("compiled", [False, True])
def test_an_update_happens_once_and_the_gradient_sees_the_old_value(target, compiled):
    spec = "kernel k(mut m: f32[N], x: f32[N]) { y = m * x * x; m += x; return y }"
    kernel = fusec.compile(spec, device=target.device)
    call = torch.compile(lambda *a: kernel(*a), backend="eager") if compiled else kernel
    m, x = target.randn(4), target.randn(4, requires_grad=True)
    old = m.clone()
    call(m, x).sum().backward()
    torch.testing.assert_close((x.grad, m), (2 * old * x, old + x))
    assert not m.requires_grad


def test_refusals(kernel, inputs, target):
    step = fusec.compile("kernel k(mut w: f32[N, K]) { w = w * 2 }", device=target.device)
    x, w = inputs
    with pytest.raises(fusec.ArgumentError, match="writes to 'w', which requires a gradient"):
        step(w)
    expected = w * 2
    with torch.no_grad():
        step(w)
    assert torch.equal(w, expected)
    with pytest.raises(fusec.ArgumentError, match="'out' cannot take a gradient"):
        kernel(x, w, 1, out=(target.randn(4, 3), target.randn()))
    with forward_ad.dual_level(), pytest.raises(fusec.UnsupportedError, match="forward-mode"):
        kernel(forward_ad.make_dual(x.detach(), x.detach()), w.detach(), 1)
