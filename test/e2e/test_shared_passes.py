"""What needs the same tensors takes one pass over them, and is right at any size."""

import re
import subprocess

import pytest

ROWS = "x: T[N, 768], w: f32[768], b: f32[768], g: T[N, 768]"
IMAGES = "x: T[N, 48, 14, 14] channels_last, w: f32[48], b: f32[48]"
LAYER_NORM = "layer_norm(x, [768], w, b).to(x.dtype)"

# The parameters, the code, the batch as it is run, and how many kernels read a large tensor.
BLOCKS = {
    "a layer norm's gradients": (ROWS, f"return grad({LAYER_NORM}, [x, w, b], g)", 77, 1),
    "of no rows": (ROWS, f"return grad({LAYER_NORM}, [x, w, b], g)", 0, 1),
    "and those of a residual and a bias": (
        ROWS + ", r: f32[N, 2, 384], c: f32[768]",
        "h = r.flatten(1) + (x + c * b).to(x.dtype)\n"
        "return grad(rms_norm(h, [768], w).to(x.dtype), [x, r, w, c], g)",
        301,
        1,
    ),
    "a cast and its column sums": (
        "x: f32[N, 7, 100]",
        "return x.half().view(-1, 100), x.sum([0, 1]), x.square().sum([0, 1])",
        45,
        1,
    ),
    "statistics beside a transposed copy": (
        "x: T[N, 520]",
        "return exp(x).T, var(x, 0)",
        333,
        1,
    ),
    "a residual, its norm and the scale of its rows": (
        "x: T[N, 768], g: T[N, 768], w: f32[768]",
        "h = x + g\ny = rms_norm(h.float(), [768], w)\ns = amax(abs(y), 1, true)\n"
        "return h, (y / s).half(), s.flatten()",
        77,
        1,
    ),
    "a norm, and a rotation of its halves": (
        "x: T[N, 4, 128], c: T[128]",
        "y = rms_norm(x, [128])\na, b = chunk(y, 2, -1)\nreturn y * c + cat([-b, a], -1)",
        9,
        1,
    ),
    "and one of its pairs": (
        "x: T[N, 384], c: T[48]",
        "y = layer_norm(x.view(-1, 4, 96), [96])\na, b = y[..., ::2], y[..., 1::2]\n"
        "return stack([a * c - b, a + b * c], -1).flatten(1)",
        9,
        1,
    ),
    "a softmax, less its neighbour": (
        "x: T[N, 300]",
        "y = softmax(x, 1)\nreturn y - pad(y, [1, -1]) + y.flip(1)",
        9,
        1,
    ),
    "the ends of a range": ("x: T[N, 768]", "return amin(x), amax(x) - amin(x)", 77, 1),
    "and those of rows": ("x: T[N, 768]", "return amax(x, 1), amin(x, 1)", 77, 1),
    "a batch norm's gradients": (
        IMAGES + ", g: T[N, 48, 14, 14] channels_last, h: T[N, 48, 14, 14] channels_last",
        "m, s = w[:, None, None], b[:, None, None]\n"
        "d = where((x - m) * s > 0, g + h, 0)\n"
        "p, q = mean(d, [0, 2, 3], true), mean(d * (x - m), [0, 2, 3], true)\n"
        "return channels_last((d - p - (x - m) * q).to(x.dtype)), channels_last(d), p, q",
        5,
        2,
    ),
    "sums after a product": (
        IMAGES + ", k: T[48, 48, 1, 1], g: T[N, 48, 14, 14] channels_last",
        "d = where(x > 0, conv2d(g, k), 0)\n"
        "return channels_last(d), sum(d.float(), [0, 2, 3]), sum(d.float() * x, [0, 2, 3])",
        7,
        1,
    ),
    "a result that is read back": (
        "x: T[N, 256], k: T[384, 256], v: T[64, 384]",
        "y = linear(x, k)\nreturn y.view(-1, 3, 128).transpose(1, 2), linear(y, v)",
        50,
        2,
    ),
    "integers and truths that are read back": (
        "x: T[N, 512]",
        "k, b = (x * 20).int() * 3, x > 0\nreturn k.T, b.view(-1, 4, 128).mT, k.flip(1) * b",
        50,
        3,
    ),
}


def call(*arguments):
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("element", ["f32", "bf16"])
@pytest.mark.parametrize("name", BLOCKS)
def test_a_pass_is_shared_and_right(fusec, request, tmp_path, name, element):
    parameters, code, batch, passes = BLOCKS[name]
    usual = 4096 if "channels_last" in parameters else 1 << 17
    parameters = parameters.replace("T[", element + "[")
    spec = tmp_path / "block.fuse"
    spec.write_text(f"dim N = {usual}\nkernel block({parameters}) {{\n{code}\n}}")
    explanation = call(fusec, spec, "--explain")
    megabytes = map(float, re.findall(r"reads ([\d.]+) MB", explanation))
    assert sum(size > 50 for size in megabytes) == passes, explanation
    device = request.config.getoption("device")
    for kinds in [], ["x=random:uncentred"]:
        call(fusec, "run", spec, f"N={batch}", *kinds, "--check", "--device", device)


@pytest.mark.parametrize("other", ["p.flip(0)", "p[:1]", "p.flip(1)", "g"])
def test_a_sum_reads_an_update_whole(fusec, request, tmp_path, other):
    spec = tmp_path / "step.fuse"
    spec.write_text(
        "dim N = 131072\nkernel step(mut p: f32[N, 256], g: f32[N, 256]) {\n"
        f"p = 0.9 * p + g\nreturn sum(p * {other}, 0)\n}}"
    )
    call(fusec, "run", spec, "N=300", "--check", "--device", request.config.getoption("device"))


@pytest.mark.parametrize(
    ("results", "is_coarse"),
    [
        ("y, sum(tanh(r), 0)", False),
        ("y, sum(tanh(r), 0), sum(y * r, 0)", False),
        ("y, sqrt(store(amax(tanh(y), 0)) - tanh(y))", False),
        ("tanh(y), sum(tanh(y), 0)", True),
        ("tanh(r), y * tanh(r)", False),
        ("y * tanh(r)", True),
    ],
)
def test_only_results_of_a_product_take_coarse_forms(fusec, tmp_path, results, is_coarse):
    spec = tmp_path / "layer.fuse"
    spec.write_text(
        "dim N = 131072\nkernel layer(x: bf16[N, 256], w: bf16[256, 256], r: f32[N, 256]) {\n"
        f"y = linear(x, w) + r\nreturn {results}\n}}"
    )
    # The emulator's coarse instructions are exact.
    assert ("tanhApprox" in call(fusec, spec)) == is_coarse


@pytest.mark.parametrize(
    ("logits", "kind"),
    [
        ("x", "uncentred"),
        ("x + 10000", "positive"),
        ("where(arange(9001) == 0, -1e9, x)", "uncentred"),
        ("x", "huge"),
        ("x", "nonfinite"),
    ],
)
@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_a_loss_reads_its_logits_once(fusec, request, tmp_path, logits, kind, smoothing):
    spec = tmp_path / "loss.fuse"
    source = f"store({logits})" if smoothing else logits
    spec.write_text(f"""dim N = 4096
        kernel loss(x: f32[N, 9001], t: i64[N]) {{
          return cross_entropy({source}, t, reduction="none", label_smoothing={smoothing})
        }}""")
    if smoothing or logits != "x":
        monoid = "logsumexp_and_gaps" if smoothing else "logsumexp_and_sum"
        assert monoid in call(fusec, spec, "--stop-after", "group", "--emit", "mlir")
    device = request.config.getoption("device")
    call(fusec, "run", spec, "N=5", f"x=random:{kind}", "--check", "--device", device)


def test_a_product_and_its_softmax_both_leave_in_whole_lines(fusec, request, tmp_path):
    spec = tmp_path / "block.fuse"
    spec.write_text("""dim N = 128
    kernel block(x: f32[N, 64, 33, 33], w: f32[64, 128, 4, 4], b: f32[128]) {
      y = conv_transpose2d(x, w, b, stride=2, padding=1, output_padding=1)
      return softmax(y, 1), y
    }""")
    explanation = call(fusec, spec, "--precision", "tf32", "--explain")
    assert re.search(r"writes 588\.\d MB, laid out again", explanation), explanation
    device = request.config.getoption("device")
    report = call(fusec, "run", spec, "N=2", "--precision", "tf32", "--device", device, "--check")
    assert "check passed" in report
