"""Writing by index, and the gradients of reading by index."""

import subprocess
from dataclasses import replace
from math import nan

import pytest
import torch
from samples import SCOPE, RefusedError, sample


def indices(size, *shape, low=0):
    return torch.randint(low, size, shape, generator=torch.Generator().manual_seed(size))


TENSORS = {
    "x": [5, 6, 7],
    "v": [9, 6, 7],
    "i": indices(5, 9),
    "j": indices(4, 9, 4, 7).int().long(),
}
WRITES = [
    "x.index_add(0, i, v, alpha=2), x.mT.index_add(-1, i, v[:, :5, :].permute(1, 2, 0))",
    "x.index_copy(0, i, v), x.index_add(0, i[:0], v[:0]), x.index_copy(0, i[:0], v[:0])",
    "x.scatter(0, j, v), x.scatter(2, j[:3], 1.5), x.scatter_add(0, j, v)",
    "x.index_put([i, i - 5], v[:, 0]), x.index_put([i[:, None], i], v[0, 0], True)",
    *(
        f"x.scatter_reduce(0, j, v, '{kind}', include_self={includes})"
        for includes in (True, False)
        for kind in ("sum", "prod", "mean", "amax", "amin")
    ),
]


@pytest.mark.parametrize("code", WRITES)
def test_operators(runner, code):
    runner.compare(case := sample(code, **TENSORS))
    if "1.5" not in code:
        whole = {name: (case.tensors[name] * 4).int() for name in "xv"}
        runner.compare(replace(case, tensors=case.tensors | whole))


def test_messages_over_an_open_number_of_edges(runner):
    code = "torch.index_add(torch.zeros_like(h), 0, receiver, h[sender] * filters)"
    tensors = {"h": [21, 32], "filters": [300, 32], "sender": indices(21, 300).int()}
    case = sample(code, **tensors, receiver=indices(20, 300) // 7)
    case.tensors["filters"][5, 3] = nan
    replace(runner, share=1).compare(runner.opened(case))


PARTS = ["1", "-1, 2:", ":, 1::2, 3", "..., None, 2:2", "s", ":, :, s", "k", ":, k", "k, :, k"]
PARTS += ["1:, k[:, None], k, ...", "[3, 0], 2", "0, None, k", ":, s, k"]


def assigning(statement, **shapes):
    def python(**tensors):
        exec(f"y = x.clone(); {statement}", SCOPE, tensors)
        return tensors["y"], tensors["x"]

    code = f"changed(x, {', '.join([*shapes][1:])})\n}}\ndef changed({', '.join(shapes)}) {{"
    return replace(
        sample(f"{code}\ny = x.clone()\n{statement}\nreturn y, x", **shapes), python=python
    )


@pytest.mark.parametrize("part", PARTS)
def test_assignment(runner, part):
    tensors = {"x": [5, 6, 7], "s": torch.tensor(-2), "k": torch.tensor([4, -5, 2])}
    shape = eval(f"torch.zeros(5, 6, 7)[{part}]", SCOPE | tensors).shape
    statement = f"y[{part}] = v; y[{part}] *= 2; y[{part}] += v[..., :1]; y[0] = 3"
    runner.compare(assigning(statement, **tensors, v=list(shape)))


def test_a_cache_update(runner, tmp_path):
    spec = tmp_path / "append.fuse"
    spec.write_text("""kernel append(mut cache: bf16[B, 2, L, 16], k: bf16[B, 2, 16], at: i32) {
        cache[:, :, at] = k
    }""")
    words = [runner.fusec, "run", spec, "B=3", "L=9", "--check", "--device"]
    assert "check passed" in subprocess.check_output([*words, runner.device, "at=-2"], text=True)
    done = subprocess.run(
        [*words, "reference", "at=9"], capture_output=True, text=True, check=False
    )
    assert "line 2 of the spec: an index is out of range" in done.stderr


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = x * 2; z = y[0]; y[0] = 1; return z", "'z' may have been overwritten"),
        ("y = running_x[0]; y[1] = 2; return x", "may write to a mut parameter"),
        ("y = x * 2; y[:2] = x; return y", "to a part of the shape"),
        ("y = [1, 2]; y[0] = 2; return x", "cannot assign to a part of"),
    ],
)
def test_refusals(runner, tmp_path, body, message):
    spec = tmp_path / "k.fuse"
    spec.write_text(f"kernel k(x: f32[3, 4], mut running_x: f32[3, 4]) {{ {body} }}")
    with pytest.raises(RefusedError, match=message):
        runner.call(sample(""), spec)


@pytest.mark.parametrize(
    "code",
    [
        "x[i] * v",
        "x[i[:, None], :, i] * v[0, :, 0]",
        "x.gather(0, j) * v[:, :4]",
        "F.embedding(j, x[:, 0], padding_idx=2) * v[0, 0]",
        "F.interpolate(x[None], size=[9, 4], mode='bilinear') * v[0, 0, 0]",
        "F.interpolate(x[None], scale_factor=[2, 3], mode='bilinear') * v[0, 0, 0]",
        "F.grid_sample(x[None], v[None, :, :, :2], align_corners=False)",
        "x.index_add(0, i, v * v)",
        "x.index_copy(0, i[:1], v[:1])",
        "x.scatter_reduce(0, j, v[:, :4], 'amax') * x",
    ],
)
def test_gradients_to_second_order(runner, code):
    first = f"grad(({code}).sin().sum(), [x, v]"
    second = "grad(a.square().sum() + b.square().sum(), [x, v])"

    def python(**tensors):
        scope = SCOPE | tensors | {"grad": torch.autograd.grad}
        for name in "xv":
            scope[name].requires_grad_()
        scope["a"], scope["b"] = eval(f"{first}, create_graph=True)", scope)
        return [
            scope["a"].detach(),
            scope["b"].detach(),
            *([] if is_first else eval(second, scope)),
        ]

    # PyTorch has no second derivative of this one.
    is_first = "grid_sample" in code
    results = "a, b" if is_first else f"[a, b] + {second}"
    text = f"both(x, v, i, j)\n}}\ndef both(x, v, i, j) {{\na, b = {first})\nreturn {results}"
    runner.compare(replace(sample(text, **TENSORS), python=python))
