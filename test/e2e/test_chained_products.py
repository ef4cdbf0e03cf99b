"""Products in a row run in one loop, forward and backward, and are right there."""

import re
import subprocess

import pytest

QKV = "q: T[B, 2, 200, 64], k: T[B, 2, 200, 64], v: T[B, 2, 200, 64]"
OPEN = "q: T[B, L, 40], k: T[B, S, 40], v: T[B, S, 24]"
LAG = "(arange(q.shape[-2])[:, None] - arange(k.shape[-2]))"
SCORES = "(q @ k.mT / 8)"
CAUSAL = f"{SCORES}.masked_fill({LAG} < 0, -inf).softmax(-1) @ v"
SDPA = "scaled_dot_product_attention"

# The parameters, the result, the sizes as they are run, and how many loops there are.
BLOCKS = {
    "plain": (QKV, f"{SCORES}.softmax(-1) @ v", "", 1),
    "causal": (QKV, CAUSAL, "", 1),
    "open lengths": (OPEN, CAUSAL, "L=300 S=333", 1),
    "one key": (OPEN, f"{SCORES}.softmax(-1) @ v", "L=3 S=1", 1),
    "no key": (OPEN, f"{SCORES}.softmax(-1) @ v", "L=3 S=0", 1),
    "a window, capped": (
        OPEN,
        f"(5 * tanh({SCORES} / 5)).masked_fill(({LAG} < 0) | ({LAG} >= 70), -inf).softmax(-1) @ v",
        "L=400 S=400",
        1,
    ),
    "an added mask": (
        OPEN,
        f"softmax({SCORES} + where(abs({LAG}) <= 20, 0.0, -inf), -1).to(v.dtype) @ v",
        "L=400 S=390",
        1,
    ),
    "rows without a key": (
        OPEN,
        f"{SCORES}.masked_fill({LAG} < 140, -inf).softmax(-1) @ v",
        "L=300 S=200",
        1,
    ),
    "such rows cleared": (
        OPEN,
        f"{SCORES}.masked_fill({LAG} < 140, -inf).softmax(-1).masked_fill({LAG} < 140, 0) @ v",
        "L=300 S=200",
        2,
    ),
    "such rows in a second loop": (
        OPEN,
        f"exp({SCORES}.masked_fill({LAG} < 200, -inf).log_softmax(-1)) @ v",
        "L=300 S=200",
        2,
    ),
    "blocks": (
        OPEN,
        f"where(arange(L)[:, None] // 100 == arange(S) // 100, {SCORES}, -inf).softmax(-1) @ v",
        "L=400 S=400",
        1,
    ),
    "lengths": (
        OPEN + ", n: u8[B]",
        f"where(arange(S) <= n[:, None, None], {SCORES}, -inf).softmax(-1) @ v",
        "B=3 L=20 S=500",
        1,
    ),
    "a mask from memory": (
        OPEN,
        f"{SDPA}(q, k, v, store(({LAG} >= 150) & ({LAG} < 290)))",
        "L=470 S=530",
        1,
    ),
    "a padding mask beside one on positions": (
        OPEN + ", n: u8[B]",
        f"where(store(arange(S) <= n[:, None, None]) & ({LAG} > -9), {SCORES}, -inf)"
        ".softmax(-1) @ v",
        "B=3 L=300 S=500",
        1,
    ),
    "documents": (
        OPEN,
        f"{SCORES}.masked_fill(store(arange(L) // 150)[:, None] != store(arange(S) // 150), -inf)"
        ".softmax(-1) @ v",
        "L=400 S=400",
        1,
    ),
    "added numbers from memory": (
        OPEN,
        f"softmax({SCORES} + store(where({LAG} >= 0, {LAG} / 99, -inf)), -1).to(v.dtype) @ v",
        "L=400 S=390",
        1,
    ),
    "gradients under a mask from memory": (
        OPEN.replace("24", "40") + ", g: T[B, L, 40]",
        f"grad({SDPA}(q, k, v, store(({LAG} >= 50) & ({LAG} < 200))), [q, k, v], g)",
        "L=410 S=390",
        3,
    ),
    "gradients of packed heads": (
        "x: T[B, 130, 3, 2, 64], g: T[B, 2, 130, 64]",
        f"grad({SDPA}(x[:, :, 0].transpose(1, 2), x[:, :, 1].transpose(1, 2), "
        "x[:, :, 2].transpose(1, 2)), x, g)",
        "",
        3,
    ),
    "written out": (
        QKV,
        f"exp({SCORES} - amax({SCORES}, -1, true)) / "
        f"(sum(exp({SCORES} - amax({SCORES}, -1, true)), -1, true) + 1) @ v",
        "",
        1,
    ),
    "sigmoid": (QKV, f"tril(sigmoid({SCORES} - 2)) @ v", "", 1),
    "a bias and a gate": (
        "q: T[B, 3, 49, 32], k: T[B, 3, 49, 32], v: T[B, 3, 49, 32], b: T[3, 49, 49]",
        f"({SCORES} + b).softmax(-1) @ v * sigmoid(q)",
        "B=2",
        1,
    ),
    "heads side by side": (
        "x: T[B, 130, 3, 2, 80]",
        f"{SDPA}(x[:, :, 0].transpose(1, 2), x[:, :, 1].transpose(1, 2), "
        "x[:, :, 2].transpose(1, 2), is_causal=true).transpose(1, 2).flatten(2)",
        "",
        1,
    ),
    "groups, a mask and dropout": (
        "q: T[B, 4, 150, 128], k: T[B, 2, 170, 128], v: T[B, 2, 170, 128], m: bool[B, 1, 150, 170]",
        f"{SDPA}(q, k, v, m, dropout_p=0.25, enable_gqa=true)",
        "",
        1,
    ),
    "transposed operands": (
        "q: T[B, 64, 264], k: T[B, 64, 200], v: T[B, 64, 200]",
        "v @ (k.mT @ q / 8).softmax(1)",
        "",
        1,
    ),
    "an odd head": (
        "q: T[B, 300, 21], k: T[B, 300, 21], v: T[B, 300, 21]",
        f"{SDPA}(q * 2, k, v)",
        "",
        1,
    ),
    "a narrow MLP": (
        "x: T[B, 196, 96], a: T[392, 96], b: T[392], c: T[96, 392]",
        "x + linear(gelu(linear(x, a, b)), c)",
        "",
        1,
    ),
    "a gated MLP": (
        "x: T[B, 196, 64], a: T[256, 64], b: T[256, 64], c: T[64, 256]",
        "linear(silu(linear(x, a)) * linear(x, b), c)",
        "",
        1,
    ),
    "the gradient of a bias": (
        QKV + ", g: T[B, 2, 200, 64], b: T[2, 200, 200]",
        f"grad(({SCORES} + b).masked_fill({LAG} < 0, -inf).softmax(-1) @ v, [q, k, v, b], g)",
        "B=2",
        4,
    ),
    "two products and a gate": (
        "x: T[B, 1000, 64], a: T[328, 64], b: T[328, 64]",
        "silu(linear(x, a)) * linear(x, b)",
        "",
        1,
    ),
    "an MLP's gradients, in parts": (
        "x: T[B, 32, 32, 48], g: T[B, 32, 32, 48], a: T[200, 48], b: T[200], c: T[48, 200]",
        "grad(linear(gelu(linear(x, a, b)), c), [x, a, b, c], g)",
        "B=2",
        2,
    ),
    "gradients": (QKV + ", g: T[B, 2, 200, 64]", f"grad({CAUSAL}, [q, k, v], g)", "", 3),
    "gradients of a loss": (
        OPEN.replace("24", "40"),
        f"grad(sum(square({SDPA}(q, k, v))), [q, k, v])",
        "L=140 S=90",
        4,
    ),
}
IN_FLOAT32 = ["open lengths", "a window, capped", "gradients of a loss"]
CASES = [
    *((name, "bf16") for name in BLOCKS),
    ("causal", "f16"),
    *((name, precision) for name in IN_FLOAT32 for precision in ("f32", "tf32")),
]


def write_kernel(folder, parameters, body, precision, places=1024):
    element = "f32" if precision == "tf32" else precision
    sizes = "dim B = 256\n" + (f"dim L = 1024\ndim S = {places}\n" if "S," in parameters else "")
    path = folder / "block.fuse"
    path.write_text(f"{sizes}kernel block({parameters.replace('T[', element + '[')}) {{ {body} }}")
    return [path, "--precision", "tf32" if precision == "tf32" else "f32"]


def write_spec(folder, name, precision):
    parameters, code, *_ = BLOCKS[name]
    return write_kernel(folder, parameters, f"return {code}", precision)


def call(*arguments):
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def check(fusec, request, spec, sizes):
    device = request.config.getoption("device")
    sizes = sizes.split() + ([] if "B=" in sizes else ["B=1"])
    modes = ["--emulate", "late"] if device == "emulator" else []
    return call(fusec, "run", *spec, *sizes, "--check", "--device", device, *modes)


@pytest.mark.parametrize(("name", "precision"), CASES)
def test_a_block_is_chained_and_right(fusec, request, tmp_path, name, precision):
    spec = write_spec(tmp_path, name, precision)
    *_, sizes, loops = BLOCKS[name]
    assert call(fusec, *spec, "--explain").count(" inner and ") == loops
    check(fusec, request, spec, sizes)


@pytest.mark.parametrize(
    ("name", "precision", "arch"),
    [
        ("causal", "f16", "sm_80"),
        ("rows without a key", "bf16", "sm_86"),
        ("no key", "bf16", "sm_89"),
        ("transposed operands", "bf16", "sm_120"),
        ("heads side by side", "bf16", "sm_100"),
        ("two products and a gate", "bf16", "sm_80"),
        ("gradients under a mask from memory", "bf16", "sm_86"),
        ("a window, capped", "f32", "sm_86"),
    ],
)
def test_mma_sync_has_the_same_chains(fusec, request, tmp_path, name, precision, arch):
    spec = [*write_spec(tmp_path, name, precision), "--arch", arch]
    *_, sizes, loops = BLOCKS[name]
    assert len(re.findall("mma.sync .* inner and ", call(fusec, *spec, "--explain"))) == loops
    check(fusec, request, spec, sizes)


@pytest.mark.parametrize(
    ("precision", "kinds"),
    [
        ("bf16", "q=random:uncentred k=random:uncentred v=random:uncentred"),
        ("bf16", "q=random:huge"),
        ("bf16", "q=random:nonfinite k=random:nonfinite"),
        ("f32", "q=random:huge k=random:tiny v=random:positive"),
        ("f32", "q=random:uncentred k=random:positive v=random:nonfinite"),
    ],
)
def test_a_chain_keeps_its_bound_on_other_inputs(fusec, request, tmp_path, precision, kinds):
    spec = write_spec(tmp_path, "one key", precision)
    assert " inner and " in call(fusec, *spec, "--explain")
    check(fusec, request, spec, kinds + " L=70 S=300")


@pytest.mark.parametrize(
    "name",
    [
        *("causal", "a window, capped", "an added mask", "blocks", "lengths", "sigmoid"),
        *("a mask from memory", "documents", "added numbers from memory"),
    ],
)
def test_masked_steps_are_skipped(fusec, tmp_path, name):
    spec = write_spec(tmp_path, name, "bf16")
    assert "masked steps are skipped" in call(fusec, *spec, "--explain")


@pytest.mark.parametrize(
    ("shift", "strips"),
    [
        ("sigmoid(c[:, None]) * 3", 1),
        ("table[kinds % 7]", 1),
        ("(kinds - arange(L)[:, None]) % 3 * c[:, None]", 2),
    ],
)
def test_what_all_rows_share_is_prepared_once(fusec, request, tmp_path, shift, strips):
    parameters = OPEN + ", c: T[B, S], table: T[7], kinds: i64[S]"
    code = f"return softmax({SCORES} + {shift}, -1).to(v.dtype) @ v"
    spec = write_kernel(tmp_path, parameters, code, "bf16")
    assert len(set(re.findall(r"\w+_strip\b", call(fusec, *spec, "-o", "-")))) == strips
    check(fusec, request, spec, "B=2 L=200 S=1100")


WIDE = "(q @ k.mT).float()"
FEW = f"exp({WIDE} * 9 - amax({WIDE} * 9, -1, true)) * (arange(S) < 4)"


@pytest.mark.parametrize(
    ("precision", "terms", "total", "kinds"),
    [
        ("f16", f"exp({WIDE} / 8 - 20)", "e", ""),
        ("f16", FEW, "e", ""),
        ("f16", f"square({WIDE})", "e", "q=random:uncentred k=random:uncentred"),
        ("bf16", "relu(q @ k.mT)", "e", "q=random:huge v=random:huge"),
        ("f32", "relu(q @ k.mT)", "e", "q=random:tiny v=random:tiny"),
        ("bf16", f"exp({SCORES} - amax({SCORES}, -1, true))", "e * (arange(S) > 999)", "v=1"),
    ],
)
def test_terms_of_unknown_size_are_normalised_before_they_are_summed(
    fusec, request, tmp_path, precision, terms, total, kinds
):
    code = f"e = {terms}\n return clamp((e / sum({total}, -1, true)).to(v.dtype) @ v, max=1e38)"
    spec = write_kernel(tmp_path, OPEN, code, precision)
    assert " inner and " in call(fusec, *spec, "--explain")
    check(fusec, request, spec, kinds + " L=20 S=200")


@pytest.mark.parametrize(
    ("counts", "values"),
    [
        ("arange(S) + n[:, None, None] > 0", f"n={2**63 - 9}"),
        ("(arange(S) + n[:, None, None]) * 1103515245 * 1103515245 * 1103515245 > 0", "n=5"),
        ("where(arange(S) > 70, nan, 1.0) != 1", ""),
    ],
)
def test_a_mask_may_wrap_around_or_meet_nan(fusec, request, tmp_path, counts, values):
    code = f"return where({counts}, {SCORES}, -inf).softmax(-1) @ v"
    spec = write_kernel(tmp_path, OPEN + ", n: i64[B]", code, "bf16")
    assert " inner and " in call(fusec, *spec, "--explain")
    check(fusec, request, spec, values + " L=20 S=300")


@pytest.mark.parametrize("weights", ["softmax(s + arange(S) * 2e-5, -1).to(v.dtype)", "sigmoid(s)"])
def test_a_long_sum_is_not_truncated(fusec, request, tmp_path, weights):
    code = f"s = q @ k.mT / 80\n return {weights} @ v"
    spec = write_kernel(tmp_path, OPEN, code, "f16", places=100000)
    assert call(fusec, *spec, "--explain").count(" inner and ") == 1
    check(fusec, request, spec, "L=2 S=140000 v=random:uncentred")


@pytest.mark.parametrize(
    ("tokens", "precision"), [("12288", "f16"), ("96, 130", "bf16"), ("2, 6144", "tf32")]
)
def test_blocks_share_the_sum_of_a_weights_gradient(fusec, request, tmp_path, tokens, precision):
    parameters = f"x: T[{tokens}, 16], g: T[{tokens}, 16], a: T[1024, 16], c: T[16, 1024], b: T[B]"
    code = "return grad(linear(silu(linear(x, a)), c), [a, c], g) + [b]"
    spec = write_kernel(tmp_path, parameters, code, precision)
    assert "2 inner and 2 outer" in call(fusec, *spec, "--explain")
    check(fusec, request, spec, "")


def test_a_stored_mask_stays_narrow(fusec, tmp_path):
    code = f"return ({SCORES} + where(cumsum(m, -1) < 99, 0.0, -inf)).softmax(-1).to(v.dtype) @ v"
    spec = write_kernel(tmp_path, OPEN + ", m: u8[B, L, S]", code, "bf16")
    groups = call(fusec, *spec, "--emit", "mlir", "--stop-after", "group").split("fuse.group")
    (chain,) = (group for group in groups if "inner" in group)
    assert '"where"' in chain


@pytest.mark.parametrize(("precision", "head"), [("f32", 64), ("tf32", 56), ("f32", 24)])
@pytest.mark.parametrize("kinds", ["q=random:huge k=random:tiny", "v=random:nonfinite"])
def test_floats_are_split_as_they_land(fusec, request, tmp_path, precision, head, kinds):
    tensors = ", ".join(f"{name}: f32[B, 200, {head}]" for name in "qkv")
    path = tmp_path / "k.fuse"
    path.write_text(f"dim B = 4096\nkernel k({tensors}) {{ return softmax(q @ k.mT, -1) @ v }}")
    spec = [path, "--precision", precision]
    assert "in 1 launch, with 0 B of workspace" in call(fusec, *spec, "--explain")
    check(fusec, request, spec, kinds)


def write_heads(folder, precision, head, code):
    tensors = ", ".join(f"{name}: T[B, {'L' if name in 'qg' else 'S'}, {head}]" for name in "qkvg")
    return write_kernel(folder, tensors, f"y = {SDPA}(q, k, v, is_causal=true)\n {code}", precision)


@pytest.mark.parametrize(
    ("precision", "head"),
    [("bf16", 192), ("bf16", 256), ("tf32", 40), ("tf32", 200), ("f32", 128)],
)
def test_wide_heads_store_no_pairs(fusec, request, tmp_path, precision, head):
    spec = write_heads(tmp_path, precision, head, "return y * g")
    explained = call(fusec, *spec, "--backward", "q,k,v", "--explain")
    assert "with 0 B of workspace" in explained
    # A tensor of pairs would take at least 537 MB.
    sizes = re.findall(r"writes ([\d.]+) MB", explained)
    assert max(map(float, sizes)) < 300
    assert " GB" not in explained
    spec = write_heads(tmp_path, precision, head, "return grad(y, [q, k, v], g) + [y]")
    check(fusec, request, spec, "L=70 S=90")


@pytest.mark.parametrize(
    ("precision", "head", "arch"),
    [("tf32", 200, "sm_90"), ("f32", 256, "sm_90"), ("tf32", 192, "sm_80")],
)
def test_blocks_share_the_columns_of_wide_results(fusec, request, tmp_path, precision, head, arch):
    code = "return y * g, logsumexp(q @ k.mT, -1)"
    spec = [*write_heads(tmp_path, precision, head, code), "--arch", arch]
    assert re.search(rf" {head} in 2 grid x 16 register", call(fusec, *spec, "--explain"))
    check(fusec, request, spec, "L=70 S=90")


@pytest.mark.parametrize("element", ["bf16", "f32"])
def test_open_lengths_store_no_pairs_however_short_they_usually_are(fusec, tmp_path, element):
    tensors = ", ".join(f"{name}: {element}[2, T, 128]" for name in "qkv")
    path = tmp_path / "k.fuse"
    path.write_text(f"dim T = 9\nkernel k({tensors}) {{ return {SDPA}(q, k, v) }}")
    loops = re.findall(r"main loop +(.*)", call(fusec, path, "--backward", "q,k,v", "--explain"))
    assert len(loops) >= 4
    assert all(" inner and " in loop for loop in loops)


@pytest.mark.parametrize(
    ("parameters", "code"),
    [
        ("x: f32[4096, 256], w: f32[4096, 256]", "gelu(linear(x, w))"),
        ("x: f32[N, 256], w: f32[V, 256]", "mean(logsumexp(linear(x, w), -1))"),
    ],
)
def test_a_layer_pays_no_time_for_pairs(fusec, tmp_path, parameters, code):
    path = tmp_path / "k.fuse"
    path.write_text(f"dim N = 64, V = 32000\nkernel k({parameters}) {{ return {code} }}")
    totals = re.findall(r"total: about (\d+)", call(fusec, path, "--backward", "x,w", "--explain"))
    assert int(totals[-1]) < 4 * int(totals[0])


def test_a_few_grouped_queries_are_chained_forward_only(fusec, request, tmp_path):
    parameters = "q: T[B, 4, 16, 32], k: T[B, 1024, 4, 32], v: T[B, 1024, 4, 32]"
    heads = ", ".join(f"{name}.transpose(1, 2)" for name in "qkv")
    spec = write_kernel(tmp_path, parameters, f"return {SDPA}({heads}, enable_gqa=true)", "bf16")
    assert "in 1 launch, with 0 B of workspace" in call(fusec, *spec, "--explain")
    check(fusec, request, spec, "")
    backward = call(fusec, *spec, "--backward", "q,k,v", "--pass", "backward", "--explain")
    assert "2 inner and" not in backward


def test_a_long_sum_beside_a_product_has_a_kernel_of_its_own(fusec, tmp_path):
    path = tmp_path / "k.fuse"
    path.write_text("""kernel k(x: f32[262144, 64], w: f32[64, 64], y: f32[262144, 128]) {
      return sum(tanh(linear(x, w)), 1) + sum(y * y, 1)
    }""")
    assert "too few threads to stream its terms" in call(fusec, path, "--explain")


def test_wide_layers_stay_apart(fusec, tmp_path):
    path = tmp_path / "wide.fuse"
    path.write_text("""kernel k(x: bf16[64, 256], a: bf16[16384, 256], b: bf16[256, 16384]) {
        return linear(relu(linear(x, a)), b) }""")
    assert "one loop with the next product would take" in call(fusec, path, "--explain")


@pytest.mark.parametrize("marked", ["q k", "q k v", "k v"])
def test_products_of_const_parameters(fusec, request, marked):
    parameters = ", ".join(f"{'const ' * (name in marked)}{name}: bf16[B, L, 64]" for name in "qkv")
    spec = f"dim B = 256\ndim L = 1024\nkernel k({parameters}) {{\n"
    spec += "return softmax(q @ k.mT / 8, -1) @ v\n}"
    device = request.config.getoption("device")
    command = [fusec, "run", "-", "B=1", "L=70", "--check", "--device", device]
    done = subprocess.run(command, input=spec, capture_output=True, text=True, check=False)
    assert "check passed" in done.stdout + done.stderr, done.stderr
