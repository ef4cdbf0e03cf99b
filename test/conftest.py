"""The options and fixtures that the Python tests share."""

import os
import signal
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

# The tests run side by side on small tensors, where more threads only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A shell's background job ignores interrupts, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

ROOT = Path(__file__).resolve().parent.parent


def pytest_addoption(parser):
    group = parser.getgroup("fusec")
    group.addoption(
        "--device",
        choices=["emulator", "cuda", "reference"],
        default="emulator",
        help="where `fusec run` runs the kernels",
    )
    group.addoption(
        "--share",
        type=float,
        default=0.01,
        help="the part of the operators' samples that runs on --device, beside the interpreter",
    )
    group.addoption("--reference", type=Path, help="the folder of the hand-written kernels")
    group.addoption("--sweep", action="store_true", help="also run the long sweeps")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU, and is skipped without one")
    config.addinivalue_line("markers", "emulated: uses the emulator even outside a sweep")
    config.addinivalue_line("markers", "sweep: runs only with --sweep")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("sweep"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("sweep")])
        items[:] = [item for item in items if not item.get_closest_marker("sweep")]


def pytest_terminal_summary(terminalreporter):
    reports = [r for kind in ("passed", "failed") for r in terminalreporter.stats.get(kind, [])]
    counts = [value for r in reports for name, value in r.user_properties if name == "opinfo"]
    if counts:
        totals = (f"{sum(count[key] for count in counts)} {key}" for key in counts[0])
        terminalreporter.write_line(f"PyTorch's OpInfo samples: {', '.join(totals)}")


@pytest.fixture(autouse=True)
def thaw_pytorchs_switches():
    """Importing PyTorch's operator samples freezes them for the whole process."""
    torch = sys.modules.get("torch")
    with torch.backends.__allow_nonbracketed_mutation() if torch else nullcontext():
        yield


@pytest.fixture(autouse=True)
def skip_without_gpu(request):
    if request.node.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def fusec():
    """The program under test: $FUSEC, or the one in build/bin."""
    path = Path(os.environ.get("FUSEC", ROOT / "build" / "bin" / "fusec")).resolve()
    assert path.exists(), f"there is no {path}; run scripts/build"
    return path


@pytest.fixture
def run(fusec, tmp_path, request):
    """Runs a spec on tensors, which also give its sizes. Returns the list of results."""
    from bench.spec import Invocation, Spec

    def run(text, *tensors, precision="f32", results=1):
        spec = Spec(text)
        defines = spec.defines(spec.sizes(tensors))
        invocation = Invocation(fusec, spec, tmp_path, defines, ["--precision", precision])
        return invocation.run(tensors, request.config.getoption("device"), results)

    return run


@pytest.fixture
def check_chain(fusec, tmp_path, request):
    """Runs a chain on random tensors, and holds it to its bound against PyTorch in float64.

    `edit` changes the spec's text, and `prepare` the case's tensors. Returns the result.
    """
    from bench.accuracy import PRECISIONS
    from bench.case import Case

    def check(chain, precision="f32", edit=None, prepare=None):
        if edit:
            text = chain.spec.read_text()
            assert edit(text) != text, "the spec no longer holds what this test edits"
            chain = replace(chain, edit=edit)
        case = Case(chain, PRECISIONS[precision], "cpu")
        case.randomise()
        if prepare:
            prepare(case)
        invocation = case.invocation(fusec, tmp_path, ["--arch", chain.arch] if chain.arch else [])
        device = request.config.getoption("device")
        seen = case.observe(lambda: invocation.run(case.tensors, device)[0])
        verdict = case.check(seen)
        assert verdict.passed, verdict
        return seen[0]

    return check
