"""What only a GPU can show. The emitted files are built with nvcc and called as a user would."""

import fcntl
import gc
import math
import shutil
from dataclasses import replace

import pytest
import torch

from bench import peers
from bench.accuracy import PRECISIONS, relative_error
from bench.case import Case
from bench.chains import select
from bench.launcher import Call, Guarded, Library, current_arch, nvcc_target
from bench.spec import Invocation, Spec, ToolError, execute

pytestmark = pytest.mark.gpu
every_example = pytest.mark.parametrize("chain", select(["reference"]), ids=lambda c: c.name)
tensor_core_modes = pytest.mark.parametrize("precision", ["f32", "tf32"])


@pytest.fixture
def build(fusec, tmp_path):
    """Makes the library of a chain, or of a spec's text."""

    def build(chain, precision="f32"):
        arch = current_arch()
        if isinstance(chain, str):
            invocation = Invocation(fusec, Spec(chain), tmp_path, {}, ["--arch", arch])
        else:
            case = Case(chain, PRECISIONS[precision], "meta")
            invocation = case.invocation(fusec, tmp_path, ["--arch", arch])
        return Library(invocation, invocation.emit(), [nvcc_target(arch, arch)])

    return build


@pytest.fixture
def claim_memory(tmp_path_factory):
    """Call this before allocating gigabytes: it waits for the other workers' large tests."""
    with open(tmp_path_factory.getbasetemp().parent / "fusec-gpu.lock", "w") as lock:

        def claim():
            fcntl.flock(lock, fcntl.LOCK_EX)
            if torch.cuda.get_device_properties(0).total_memory < 40e9:
                pytest.skip("needs a GPU with 40 GB")

        yield claim
        gc.collect()
        torch.cuda.empty_cache()


def random_case(chain, precision="f32"):
    case = Case(chain, PRECISIONS[precision], "cuda")
    case.randomise()
    return case


def assert_right(case, call, launch=None):
    verdict = case.check(case.observe(launch or call))
    assert verdict.passed, verdict
    assert call.stayed_in_bounds()


def with_batch(chain, batch):
    return replace(chain, shape=[batch, *chain.shape[1:]])


@every_example
def test_runs_on_the_callers_stream(build, chain):
    case = random_case(chain.reduced())
    call = Call(build(case.chain), case.tensors, [case.result])
    # Loading a kernel waits for the whole device, which would hide the fault.
    case.observe(call)
    x = case.inputs[0]
    values = x.clone()
    x.fill_(math.nan)
    call.results[0].fill_(math.nan)
    torch.cuda.synchronize()

    def launch_behind_a_late_input():
        torch.cuda._sleep(200_000_000)
        x.copy_(values)
        return call()

    with torch.cuda.stream(torch.cuda.Stream()):
        assert_right(case, call, launch_behind_a_late_input)


@every_example
def test_a_first_call_can_be_captured_and_replayed_on_new_values(build, chain):
    case = random_case(chain.reduced())
    call = Call(build(case.chain), case.tensors, [case.result])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()

    def replay():
        graph.replay()
        return call.results[0]

    for seed in (1, 2):
        case.randomise(seed)
        assert_right(case, call, replay)


@tensor_core_modes
@every_example
def test_pointers_aligned_only_to_their_element(build, chain, precision):
    # Rows of 16 elements, so that the aligned call takes the widest loads.
    chain = chain.reduced()
    chain = replace(chain, shape=[*chain.shape[:-1], 16 * math.ceil(chain.shape[-1] / 16)])
    case = random_case(chain, precision)
    library = build(chain, precision)
    assert_right(case, Call(library, case.tensors, [case.result]))

    shifted = [Guarded(t.nbytes, t.device, offset=4).view(t).copy_(t) for t in case.tensors]
    assert all(t.data_ptr() % 16 == 4 for t in shifted)
    call = Call(library, shifted, [case.result], offset=4)

    def launch():
        result = call()
        for original, copy in zip(case.tensors, shifted, strict=True):
            original.copy_(copy)
        return result

    assert_right(case, call, launch)


@every_example
def test_one_build_serves_every_batch_size(build, chain):
    chain = chain.reduced()
    chain = replace(chain, shape=[*chain.shape[:2], *[3, 4, 2][: len(chain.shape[2:])]])
    library = build(chain)
    for batch in (1, 7, 129, 65537):
        case = random_case(with_batch(chain, batch))
        assert_right(case, Call(library, case.tensors, [case.result]))


@every_example
def test_more_than_two_billion_elements(build, claim_memory, chain):
    """The input repeats a few images, so their small float64 result stands for all of it."""
    chain = replace(chain, shrink=32)
    library = build(chain)
    claim_memory()
    # An odd period, so that an index that wraps lands on other values.
    period = 301 if len(chain.shape) == 1 else 3
    case = random_case(with_batch(chain, period))
    x, result = case.inputs[0], case.result
    repeats = 2**31 // max(x.numel(), result.numel()) + 2
    whole = Case(with_batch(chain, period * repeats), case.precision, "meta").result
    x = x.expand(repeats, *x.shape).reshape(-1, *x.shape[1:])
    call = Call(library, [x, *case.weights.values()], [whole])

    found, *_ = case.observe(call)
    exact = case.exact()
    assert call.stayed_in_bounds()
    assert found.sum().isfinite(), "some of the result was never written"
    for repeat in (0, repeats // 2, repeats - 2, repeats - 1):
        # The running variance's correction depends on the batch, so only the result is compared.
        verdict = case.check([found[repeat * period :][:period], *exact[1:]], exact)
        assert verdict.passed, (repeat, verdict)


def test_an_index_past_two_billion(build, claim_memory):
    library = build("kernel add_one(x: f16[N]) { return x + 1 }")
    claim_memory()
    x = torch.zeros(2**31 + 8, dtype=torch.float16, device="cuda")
    x[-1] = 5
    y = Call(library, [x], [x])()
    assert y[-1] == 6
    assert (y[:-1] == 1).all()


def test_one_reduction_of_more_than_two_billion(build, claim_memory):
    library = build("dim N = 2 ** 30\nkernel ends(x: f16[N]) { return sum(x), amax(x) }")
    claim_memory()
    x = torch.zeros(2**31 + 8, dtype=torch.float16, device="cuda")
    x[0], x[2**31], x[-1] = 1, 2, 5
    call = Call(library, [x], [x[0], x[0]])
    call()
    assert [float(result) for result in call.results] == [8, 5]


def test_a_16_bit_product_of_more_than_two_billion(build, claim_memory):
    spec = "dim M = 65536\nkernel rows(x: f16[M, 64], w: f16[64, 64]) { return linear(x, w) }"
    library = build(spec)
    claim_memory()
    x = torch.randn(2**25 + 3, 64, dtype=torch.float16, device="cuda")
    mirror = torch.eye(64, dtype=torch.float16, device="cuda").flip(0)
    assert torch.equal(Call(library, [x, mirror], [x])(), x.flip(1))


def test_a_row_offset_past_two_billion(build, claim_memory):
    library = build("kernel first_four(x: f16[3, 1073741832]) { return sum(x[:, :4], dim=1) }")
    claim_memory()
    x = torch.zeros(3, 2**30 + 8, dtype=torch.float16, device="cuda")
    x[:, :4] = torch.arange(1, 4, device="cuda")[:, None]
    assert Call(library, [x], [x.new_empty(3)])().tolist() == [4, 8, 12]


@every_example
def test_agrees_with_the_hand_written_kernel(build, claim_memory, request, chain):
    folder = request.config.getoption("reference")
    if not folder:
        pytest.skip("needs --reference, the folder of the hand-written kernels")
    module = peers.build_reference(Case(chain, PRECISIONS["f32"], "meta"), folder)
    library = build(chain)
    claim_memory()
    case = random_case(chain)
    call = Call(library, case.tensors, [case.result])
    assert_right(case, call)
    with torch.no_grad():
        theirs = case.observe(peers.bind_reference(case, module))
    exact = case.exact()
    for ours, other, truth in zip(case.observe(call), theirs, exact, strict=True):
        # They use fast math, and are allowed their own distance from float64.
        allowed = relative_error(other, truth)
        assert allowed < 1e-4
        assert relative_error(ours, other.double()) <= 2 * max(allowed, 3e-6)


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@tensor_core_modes
@every_example
def test_compute_sanitizer_is_clean(fusec, tmp_path, chain, precision, tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    case = Case(chain.reduced(), PRECISIONS[precision], "cpu")
    case.randomise()
    invocation = case.invocation(fusec, tmp_path)
    under = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "3"]
    try:
        seen = case.observe(lambda: invocation.run(case.tensors, "cuda", under=under)[0])
    except ToolError as error:
        if "Device not supported" in str(error):
            pytest.skip("compute-sanitizer does not support this device")
        raise
    verdict = case.check(seen)
    assert verdict.passed, verdict


@pytest.mark.parametrize("arch", ["sm_90", "sm_80"])
@pytest.mark.parametrize("inner", [515, 514, 516, 520])
@pytest.mark.parametrize(
    ("element", "precision"), [("f32", "f32"), ("f32", "tf32"), ("bf16", "f32"), ("f16", "f32")]
)
def test_matrices_of_any_row_length(fusec, tmp_path, element, precision, inner, arch):
    if arch == "sm_90" and current_arch() != arch:
        pytest.skip("needs a Hopper GPU")
    spec = tmp_path / "k.fuse"
    spec.write_text(f"""dim N = 1024
    kernel k(x: {element}[N, {inner}], w: {element}[1031, {inner}]) {{ return linear(x, w) }}""")
    options = ["--check", "--device", "cuda", "--precision", precision, "--arch", arch]
    for rows, pick in [("N=131", []), ("N=3", ["--pick", f"random:{inner}"])]:
        assert "check passed" in execute(fusec, "run", spec, rows, *options, *pick)


@pytest.mark.parametrize("length", [40000, 100003, 128256])
@pytest.mark.parametrize("element", ["f32", "bf16"])
@pytest.mark.parametrize(
    "step", ["softmax(dim=1)", "layer_norm(L)", "softmax(dim=1) |> var(dim=1)"]
)
def test_rows_that_a_cluster_shares(fusec, tmp_path, step, element, length):
    spec = tmp_path / "k.fuse"
    spec.write_text(f"""dim N = 1024
    const L = {length}
    kernel k(x: {element}[N, L]) {{ return x |> {step} }}""")
    for rows, pick in [("N=67", []), ("N=3", ["--pick", f"random:{length}"])]:
        assert "check passed" in execute(
            fusec, "run", spec, rows, "--check", "--device", "cuda", *pick
        )
