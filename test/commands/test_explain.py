"""What `--explain` says, and how `store` and `recompute` change it."""

import re

import pytest

WIDE = "x: f32[4096, 512], w: f32[1024, 512]"


def explain(command, spec, *options):
    return command("-", "--explain", *options, text=spec)


def kernels(result):
    return result.stdout.split("\nkernel ")[1:]


def test_every_launch_is_listed_and_summed(command):
    spec = """def block(x, w) {
      return x |> conv2d(w, padding=1) |> relu
    }
    kernel net(x: f32[32, 64, 56, 56], w: f32[64, 64, 3, 3], v: f32[64, 64, 3, 3]) {
      y = block(x, w)

      return block(y, v)
    }"""
    result = explain(command, spec, "-o", "net.cu")
    functions = (command.folder / "net.cu").read_text().count("__global__")
    guests = result.stdout.count("in the launch of")
    assert len(kernels(result)) - guests == functions > 2
    assert any("prepares" in kernel for kernel in kernels(result))
    assert "lines 2, 5\n" in kernels(result)[0]
    assert "lines 2, 7\n" in kernels(result)[-1]
    time, launches, megabytes = re.fullmatch(
        r"total: about (\d+) us in (\d+) launches, with (\S+) MB of workspace",
        result.stdout.splitlines()[-1],
    ).groups()
    parts = [int(part) for part in re.findall(r"estimate +(\d+) us", result.stdout)]
    assert abs(int(time) + 2.3 * guests - sum(parts)) <= len(parts)
    assert int(launches) == functions
    assert float(megabytes) >= 32 * 64 * 56 * 56 * 4 / 1e6


def test_what_is_prepared_once_is_counted_apart(command):
    spec = "kernel k(x: f32[64, 64], const w: f32[64, 64]) { return x * sum(w, dim=0) }"
    result = explain(command, spec)
    assert ["once, in k_prepare" in kernel for kernel in kernels(result)] == [True, False]
    assert re.search(r"in 1 launch, .*; k_prepare launches 1 more, once\n$", result.stdout)


@pytest.mark.parametrize(
    ("value", "read"),
    [
        ("x + 1", "4.0 MB"),
        ("x[:, :100] + 1", "400.0 kB"),
        ("x[:10, ::2] + 1", "20.0 kB"),
        ("x[:, :100] * x[:, 900:]", "800.0 kB"),
        ("x[:, 1:101] - x[:, :100]", "404.0 kB"),
        ("max_pool1d(x[:, :100], 5, 1)", "400.0 kB"),
    ],
)
def test_only_what_a_slice_reads_counts(command, value, read):
    spec = f"dim N = 1000\nkernel k(x: f32[N, 1000]) {{ return {value} }}"
    assert f"reads {read}," in explain(command, spec).stdout


@pytest.mark.parametrize(
    "body",
    [
        "return exp(HINT(x * 2))",
        "return amax(HINT(linear(x, x) * 2), dim=1)",
        "return softmax(HINT(x + 1), dim=1)",
        "y = HINT(x + 1)\nreturn y, y * 2",
        "return HINT(x.long() * 3) + 1",
    ],
)
def test_store_splits_a_kernel(command, body):
    spec = f"kernel k(x: f32[32, 64]) {{ {body} }}"
    stored = explain(command, spec.replace("HINT", "store"))
    assert len(kernels(stored)) > len(kernels(explain(command, spec.replace("HINT", ""))))
    assert ("asks for it with store()" in stored.stdout) == ("return y," not in body)


@pytest.mark.parametrize(
    "body",
    [
        "y = HINT(relu(linear(x, w)))\nreturn sum(y, dim=0), sum(y * y, dim=1)",
        "return linear(HINT(gelu(x)), w)",
    ],
)
def test_recompute_keeps_a_value_out_of_memory(command, body):
    spec = f"kernel k({WIDE}) {{ {body} }}"
    reasons = "cheaper than repeating|tensors that it only copies"
    assert re.search(reasons, explain(command, spec.replace("HINT", "")).stdout)
    hinted = explain(command, spec.replace("HINT", "recompute"))
    assert not re.search(reasons, hinted.stdout)
    assert "asks for it with recompute()" in hinted.stdout
    assert hinted.stderr == ""


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return y @ w", "a kernel has one main loop"),
        ("return amax(y, dim=0), sum(y * y, dim=1)", "one kernel takes its extreme"),
        ("return y, y @ w", "it is a result"),
    ],
)
def test_recompute_says_where_it_is_not_obeyed(command, body, reason):
    spec = f"kernel k({WIDE}) {{\ny = recompute(relu(linear(x, w)))\n{body} }}"
    warning = f"'y' of line 2 is read from memory in spite of recompute(): {reason}"
    assert warning in explain(command, spec).stderr


def test_hints_change_no_value_and_no_gradient(command):
    spec = """kernel k(x: f32[24, 40], w: f32[16, 40]) {
      y = recompute(tanh(linear(store(x * 2), w)))
      return sum(y, dim=0), sum(y * y, dim=1), grad(sum(y), x), store(recompute(x.long()) * 3) + 1
    }"""
    command("run", "-", "--device", "emulator", "--check", text=spec)
    for name, text in {"a": spec, "b": re.sub("store|recompute", "", spec)}.items():
        outputs = [word for number in range(4) for word in ("-o", f"{name}{number}.npy")]
        command.interpret("-", *outputs, text=text)
    for number in range(4):
        hinted, plain = ((command.folder / f"{name}{number}.npy").read_bytes() for name in "ab")
        assert hinted == plain


def test_a_copy_that_is_made_once_costs_nothing(command):
    spec = "kernel k(x: f32[1, 256, 14, 14], {}w: f32[256, 256, 3, 3]) {{ return conv2d(x, w) }}"
    each, once = (explain(command, spec.format(word)).stdout for word in ("", "const "))
    assert "once, in k_prepare" in once
    each, once = (int(re.search(r"total: about (\d+)", text)[1]) for text in (each, once))
    assert once < 0.9 * each
