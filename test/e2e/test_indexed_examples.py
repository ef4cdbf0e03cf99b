"""The examples that take indices or integers."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys

import pytest
import torch
from torch.nn import functional as F

import fusec as package
from bench.accuracy import PRECISIONS, judge
from bench.chains import ROOT
from bench.spec import execute

EXAMPLES = ROOT / "examples"
SCHNET = EXAMPLES / "schnet"


@pytest.fixture
def load(request):
    """Gives a function on the host's tensors, which may update them."""
    device = request.config.getoption("device")
    torch.manual_seed(0)

    def load(path, **constants):
        kernel = package.load(path, device=device, **constants)

        def call(*tensors):
            moved = [tensor.to("cuda" if device == "cuda" else "cpu") for tensor in tensors]
            result = kernel(*moved)
            for tensor, updated in zip(tensors, moved, strict=True):
                tensor.copy_(updated)
            return result if result is None else result.cpu()

        return call

    return load


def test_an_interaction_block_with_any_number_of_edges(load):
    spec = importlib.util.spec_from_file_location("train", SCHNET / "train.py")
    spec.loader.exec_module(train := importlib.util.module_from_spec(spec))

    def in_pytorch(h, positions, sender, receiver, radial, dense, biases):
        d = train.lengths(positions, sender, receiver)
        basis = torch.exp(-0.5 * ((d - torch.linspace(0, 3, 8, dtype=d.dtype)) * (7 / 3)) ** 2)
        filters = train.shifted_softplus(F.linear(basis, radial, biases[0]))
        messages = F.linear(h, dense[1])[sender] * F.linear(filters, dense[0], biases[1])
        arrived = torch.zeros_like(h).index_add(0, receiver, messages * train.envelope(d))
        hidden = train.shifted_softplus(F.linear(arrived, dense[2], biases[2]))
        return h + F.linear(hidden, dense[3], biases[3])

    block = load(SCHNET / "schnet.fuse", kernel="interaction", F=16, R=8)
    weights = torch.randn(16, 8) / 3, torch.randn(4, 16, 16) / 4, torch.randn(4, 16)
    for count in (333, 0):
        edges = torch.randint(20, (2, count), dtype=torch.int32)
        given = torch.randn(21, 16), torch.randn(21, 3), *edges, *weights
        exact = in_pytorch(*(x.double() if x.is_floating_point() else x for x in given))
        verdict = judge(
            [block(*given)], [exact], PRECISIONS["f32"], lambda x=given: [in_pytorch(*x)]
        )
        assert verdict.passed, verdict


def test_a_cache_update(load):
    keys, values = torch.randn(2, 3, 2, 9, 16).bfloat16()
    k, v = torch.randn(2, 3, 2, 16).bfloat16()
    lengths = torch.tensor([8, 0, 8], dtype=torch.int32)
    expected = [keys.clone(), values.clone()]
    for cache, new in zip(expected, (k, v), strict=True):
        cache[torch.arange(3), :, lengths] = new
    load(EXAMPLES / "cache_update.fuse", heads=2, width=16)(keys, values, k, v, lengths)
    assert torch.equal(keys, expected[0]) and torch.equal(values, expected[1])


@pytest.mark.parametrize("rows", [1, 16])
def test_a_layer_of_four_bits(load, rows):
    codes, x = torch.randint(16, (72, 256), dtype=torch.uint8), torch.randn(rows, 256).bfloat16()
    scales = torch.randn(72, 2).bfloat16()
    weights = (codes.double() - 8) * scales.repeat_interleave(128, 1)
    found = load(EXAMPLES / "linear_4bit.fuse", I=256, O=72)(
        x, codes[:, ::2] | codes[:, 1::2] << 4, scales
    )
    exact = F.linear(x.double(), weights)
    verdict = judge([found], [exact], PRECISIONS["bf16"], lambda: [F.linear(x, weights.bfloat16())])
    assert verdict.passed, verdict


@pytest.mark.parametrize(("name", "most"), [("linear_4bit", 10e6), ("cache_update", 0)])
def test_at_full_size_no_whole_tensor_is_copied(fusec, tmp_path, name, most):
    command = [fusec, EXAMPLES / f"{name}.fuse", "--explain", "-o", tmp_path / "k.cu"]
    report = execute(*command)
    written = re.findall(r"writes ([\d.]+) MB", report)
    assert "writes" in report
    assert sum(map(float, written)) * 1e6 <= most


def build_dynamics(fusec, folder, arch, target, *defines):
    source = folder / "schnet.cu"
    flags = ["--kernel", "schnet", "--arch", arch, "--header", folder / "schnet.h"]
    execute(fusec, SCHNET / "schnet.fuse", *flags, *defines, "-o", source)
    main = shutil.copy(SCHNET / "dynamics.cpp", folder)
    execute("nvcc", *target, "-Werror=all-warnings", main, source, "-o", folder / "dynamics")
    return folder / "dynamics"


def test_the_simulation_builds(fusec, tmp_path):
    target = ["-gencode=arch=compute_90a,code=compute_90a"]
    program = build_dynamics(fusec, tmp_path, "sm_90", target, "-D", "layers=1", "-D", "F=16")
    assert "schnet_workspace_bytes" in execute("nm", program)


@pytest.mark.gpu
def test_the_simulation_conserves_energy(fusec, tmp_path):
    is_hopper = torch.cuda.get_device_capability() == (9, 0)
    arch, target = ("sm_90", "-arch=sm_90a") if is_hopper else ("sm_80", "-arch=native")
    report = execute(build_dynamics(fusec, tmp_path, arch, [target]))
    assert "the energy is conserved" in report
    assert len(set(re.findall(r"(\d+) edges", report))) > 1


def test_training_on_forces(request):
    device = "cuda" if request.config.getoption("device") == "cuda" else "reference"
    command = [sys.executable, SCHNET / "train.py", device, "4"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    report = subprocess.check_output(command, env=environment, text=True)
    first, last = map(float, re.findall(r"loss (\S+)", report))
    assert last < 0.9 * first
    assert "the spec gives" in report
