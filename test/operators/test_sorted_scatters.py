"""Scatters with enough places and terms for a sort, always on the device."""

import re
from dataclasses import replace

import pytest
import torch
from samples import RefusedError, sample

from bench.spec import build_strictly

ADD = "torch.zeros_like(x).index_add(0, i, v)"


def draw(size, *shape):
    return torch.randint(size, shape, generator=torch.Generator().manual_seed(size))


def skewed(size, count):
    """Most terms go to one place, a tenth to another, and some places get none."""
    chance = draw(10, count)
    return torch.where(chance < 7, size // 2, torch.where(chance == 7, 0, draw(size - 3, count)))


@pytest.fixture
def device(runner):
    return replace(runner, share=1)


def explain(runner, text):
    spec = runner.folder / "explained.fuse"
    spec.write_text(text)
    return runner.call(sample(""), spec, "--explain", "-o", "explained.cu")


@pytest.mark.parametrize(
    ("places", "row", "index"),
    [
        (300, [], draw(300, 5000)),
        (40, [3], skewed(40, 4500)),
        (70000, [], skewed(70000, 2100).int()),
        (20, [2, 68], draw(20, 2100).sort().values),
        (12, [128], skewed(12, 1000)),
    ],
    ids=["shuffled", "skewed", "three bytes", "sorted", "wide"],
)
@pytest.mark.parametrize("is_open", [False, True], ids=["known", "open"])
def test_sums(device, places, row, index, is_open):
    case = sample(ADD, x=[places, *row], i=index, v=[len(index), *row])
    case.tensors["v"].add_(3)
    shapes = {"x": str(["P", *row]), "i": "[T]", "v": str(["T", *row])} if is_open else {}
    device.compare(replace(case, shapes={k: v.replace("'", "") for k, v in shapes.items()}))


@pytest.mark.parametrize(("places", "terms"), [(20, 0), (0, 0), (1, 70), (300, 1)])
def test_open_sizes_at_their_ends(device, places, terms):
    code = f"{ADD}, x.index_copy(0, i, v)"
    case = sample(code, x=[places, 4], i=draw(max(places, 1), terms), v=[terms, 4])
    device.compare(replace(case, shapes={"x": "[P, 4]", "i": "[T]", "v": "[T, 4]"}))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.uint8])
def test_monoids(device, dtype):
    code = ", ".join(
        f"x.scatter_reduce(1, i, v, '{kind}', include_self={kind != 'amin'})"
        for kind in ("sum", "prod", "amax", "amin")
    )
    case = sample(f"{code}, x.scatter(1, i, v)", x=[3, 50, 2], v=[3, 60, 2], i=draw(50, 2, 60, 2))
    scale = 1 if dtype.is_floating_point else 9
    real = {
        name: (case.tensors[name] * scale).long() if scale > 1 else case.tensors[name]
        for name in "xv"
    }
    device.compare(replace(case, tensors=case.tensors | {n: t.to(dtype) for n, t in real.items()}))


def test_many_places_and_many_terms_with_open_sizes(device):
    """Their product is past 2³¹, and the keys take four passes."""
    spec = device.folder / "k.fuse"
    spec.write_text("""kernel k(mut x: i8[P], i: i64[T], v: i8[T]) {
      x[where(i % 2 == 0, i, P - 1 - i % 99)] = v
    }""")
    sizes = f"P={(1 << 24) + 50}", "T=2100"
    assert "check passed" in device.call(
        sample(""), "run", spec, *sizes, "--check", "--device", device.device
    )


@pytest.mark.parametrize("code", [ADD, "x.index_copy(0, i[-1] + torch.arange(20), v)"])
@pytest.mark.parametrize("bad", [-1, 30])
def test_an_index_out_of_range_stops_the_kernels(device, code, bad):
    case = sample(code, x=[30, 4], i=draw(30, 20), v=[20, 4])
    case.tensors["i"][-1] = bad
    with pytest.raises(RefusedError, match=f"line 2 of the spec.*found {bad} "):
        device.run(case, 1, "emulator")


@pytest.mark.parametrize("includes", [True, False])
@pytest.mark.parametrize("kind", ["amax", "prod"])
def test_gradients_at_ties_and_zeros(device, kind, includes):
    y = f"x.scatter_reduce(0, i, v * 1.5, '{kind}', include_self={includes})"

    def python(x, v, i, g):
        leaves = [x.requires_grad_(), v.requires_grad_()]
        return torch.autograd.grad(eval(y), leaves, g)

    tensors = {"x": (draw(3, 20, 4) - 1) * 1.5, "v": draw(4, 50, 4) - 2.0, "i": draw(18, 50, 4)}
    case = sample(f"grad({y}, [x, v], [g])", **tensors, g=[20, 4])
    device.compare(replace(case, python=python))


def test_rows_that_lie_across_memory(device):
    code = "x.index_add(2, i, v.exp()), torch.zeros_like(x).index_add(2, i, v[:, :, i] * 2)"
    device.compare(device.opened(sample(code, x=[3, 8, 30], v=[3, 8, 200], i=skewed(30, 200))))


@pytest.mark.parametrize(
    "statement",
    [
        "running_x[:, i] = v",
        "running_x[:, i[:7] // 9 + torch.arange(7) * 20] += v[:, :1]",
        "running_x[1:, i[0] + torch.arange(20)] = v[1:]; running_x[0, 3:9:2] = 5",
        "running_x[torch.arange(3), i[:3]] = v[:, 0]; running_x[1:] = running_x[:2] * 2",
        "old = running_x * 1; running_x[:, 2] = 7; v = v + (old * running_x).sum(1, keepdim=True)",
        "running_x = running_x.index_add(1, i, v)",
    ],
)
def test_updates(device, statement):
    def python(running_x, **tensors):
        scope = {"torch": torch, "running_x": running_x, **tensors}
        exec(statement, scope)
        running_x.copy_(scope["running_x"])
        return scope["v"] + scope["running_x"][:, :20]

    tensors = {"running_x": [3, 200, 4], "v": [3, 20, 4], "i": draw(15, 20) * 9}
    case = replace(sample("v + running_x[:, :20]", **tensors), python=python)

    class Update(type(case)):
        spec = case.spec.replace("  return", f"  {statement}\n  return")

    device.compare(Update(**vars(case)))


@pytest.mark.parametrize(
    "part", [":, :, at", ":, :, 7", ":, :, at + arange(1)", "arange(B), :, ats", ":, :, 2:3"]
)
def test_a_cache_update_writes_only_its_part(runner, part):
    value = "k[:, :, None]" if "+" in part or "2:3" in part else "k"
    text = f"""dim B = 4
    kernel append(mut cache: bf16[B, 8, L, 128], k: bf16[B, 8, 128], at: i32, ats: i32[B]) {{
      cache[{part}] = {value}
    }}"""
    report = explain(runner, text)
    assert "in 1 launch," in report
    assert "writes 8.2 kB" in report


def test_one_sort_serves_every_user_of_an_index_and_a_const_one_is_prepared(runner):
    text = """kernel k(x: f32[900, 8], v: f32[5000, 8], const i: i32[5000]) {
      y = index_add(zeros_like(x), 0, i, v)
      top = scatter_reduce(x, 0, expand_as(i[:, None], v), v, "amax")
      return y, grad(sum(sin(x[i]) * v), x), top
    }"""
    kernels = explain(runner, text).split("\nkernel ")
    assert sum("sorts" in kernel for kernel in kernels) == 1
    assert all("runs       once" in kernel for kernel in kernels if re.match("sort", kernel))


def test_a_prepared_tensor_is_not_written_over(device):
    spec = device.folder / "k.fuse"
    spec.write_text("""kernel k(const w: f32[40, 4], v: f32[9, 4], i: i32[9]) {
      return sum(index_copy(w * 2, 0, i, v), 1)
    }""")
    report = device.call(sample(""), spec, "--explain", "-o", "k.cu")
    before, _, _ = report.partition("scatters")
    assert "runs       once" not in before.split("\nkernel ")[-2]
    assert "check passed" in device.call(
        sample(""), "run", spec, "--check", "--device", device.device
    )


@pytest.mark.parametrize("code", ["gather(x, 1, i)", "x[:, :5][:, i[0] % 5]"])
def test_a_gradient_with_one_term_or_few_places_needs_no_sort(runner, code):
    text = f"kernel k(x: f32[64, 100], i: i64[64, 1]) {{ return grad(sum(sin({code})), x) }}"
    assert "scatters" not in explain(runner, text)


def test_the_emitted_file_builds_without_warnings(runner):
    text = """kernel k(x: f32[A, 8], v: f32[E, 8], i: i32[E], mut table: i64[900, 3], j: i64[70]) {
      table = index_add(table, 0, j, table[j] * 2)
      table[j[:9]] = 1
      return index_add(x, 0, i, v * x[i])
    }"""
    explain(runner, text)
    build_strictly(runner.folder / "explained.cu")
