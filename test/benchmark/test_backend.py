"""Runs through torch.compile: their checks can fail, and their report hides no failure."""

import os
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from torch import nn

from bench import timing
from bench.accuracy import PRECISIONS, relative_error
from bench.backend import workloads
from bench.backend.arithmetic import watch
from bench.backend.block import Block, Step
from bench.backend.command import select
from bench.backend.report import score
from bench.backend.trial import Job, Settings, work
from bench.chains import ROOT
from bench.results import Measurement, Results, Row

WORKLOADS = {each.name: each for each in workloads.choose(training=False, reduced=True)}

MODEL = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, 8), nn.BatchNorm1d(8), nn.Dropout())

    def forward(self, x):
        return {}

def get_init_inputs():
    return [16]

def get_inputs():
    return [torch.rand(12, 16)]
"""


def bench(*words):
    command = [sys.executable, "-m", "bench", *map(str, words)]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=300)


def test_a_folder_with_a_crash_and_a_broken_file(tmp_path):
    (tmp_path / "1_good.py").write_text(MODEL.format("self.layers(x)"))
    (tmp_path / "2_crash.py").write_text("import os; os._exit(3)")
    (tmp_path / "3_empty.py").write_text("")
    (tmp_path / "10_helped.py").write_text(MODEL.format("torch.special.i0(self.layers(x))"))
    run = bench("folder", tmp_path, "--device", "reference", "-j1", "-o", tmp_path / "out")
    assert run.returncode == 1, run.stderr
    good, crash, empty, helped = Results.load(tmp_path / "out" / "results.json").rows
    assert (good.failure, good.left_to_pytorch) == (None, [])
    assert 0 < good.of("fusec").error <= good.bound
    assert crash.failure == "its process ended with status 3"
    assert "does not define Model" in empty.failure
    assert helped.failure is None
    assert helped.left_to_pytorch == ["special_i0"]
    assert "2 of 4 passed" in (tmp_path / "out" / "results.md").read_text()


@pytest.mark.gpu
def test_a_second_run_on_the_gpu_borrows_the_peers(tmp_path):
    words = ["sweep", "--count", 2, "--train", "--profile", "-o", tmp_path]
    assert bench(*words).returncode == 0
    assert bench(*words, "--peers-from", tmp_path / "results.json").returncode == 0
    for row in Results.load(tmp_path / "results.json").rows:
        assert row.speedup and row.kernel_ms and row.of("compile").borrowed


def normed_step():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))
    return Step(Block(model, [torch.randn(16, 8, requires_grad=True)]), training=True), model


@pytest.mark.parametrize(
    ("part", "place"),
    [("results", 0), ("results", 1), ("means", 0), ("gradients", 0), ("gradients", 2)],
)
def test_a_wrong_result_statistic_or_gradient_fails(part, place):
    step, model = normed_step()
    found = step.observe(model)
    assert step.check(found, PRECISIONS["f32"], "cpu").passed
    getattr(found, part)[place] = getattr(found, part)[place] + 1e-3
    assert not step.check(found, PRECISIONS["f32"], "cpu").passed


@pytest.mark.parametrize(("error", "passes"), [(1e-9, True), (1e-6, False)])
def test_a_running_mean_of_zero_is_judged_by_the_others(error, passes):
    torch.manual_seed(0)
    model = nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, 8, bias=False), nn.BatchNorm1d(8))
    step = Step(Block(model, [torch.rand(16, 8)]), training=False)
    found = step.observe(model)
    found.means[1] += error
    assert step.check(found, PRECISIONS["f32"], "cpu").passed == passes


def test_the_check_reaches_layers_behind_a_closure_and_leaves_them_as_they_were():
    step, model = normed_step()
    layer, norm = model
    model.forward = lambda x: norm(layer(x))
    before = {name: (x.data_ptr(), x.clone()) for name, x in model.state_dict().items()}
    assert step.check(step.observe(model), PRECISIONS["f32"], "cpu").passed
    for name, x in model.state_dict().items():
        assert x.data_ptr() == before[name][0] and torch.equal(x, before[name][1])


def test_arithmetic_in_the_backward_pass_is_seen_and_views_are_not():
    x = torch.randn(4, 4, requires_grad=True)
    y, upstream = x.sin(), torch.ones(4, 4)
    assert watch(lambda: torch.autograd.grad(y, x, upstream))() == ["cos", "mul"]
    assert watch(lambda: x.T.reshape(-1).chunk(2)[0].double().clone())() == []
    assert watch(lambda: upstream.relu_())() == ["relu_"]


@pytest.mark.parametrize("name", WORKLOADS)
@torch.no_grad()
def test_a_workloads_peers_and_pieces_do_its_job(name):
    block = WORKLOADS[name].build(torch.float64)
    expected = block.function(*block.inputs)
    assert expected.isfinite().all()
    # Of PyTorch's attention backends, the CPU has only this one.
    others = [block.libraries[n].make(*block.inputs) for n in block.libraries if n == "flash"]
    for other in filter(None, [block.lean, *others]):
        assert relative_error(other(*block.inputs).double(), expected.double()) < 1e-12


def test_a_peer_that_fails_leaves_the_others_their_times(monkeypatch):
    monkeypatch.setattr(timing, "peak_bytes", lambda call: 1)
    monkeypatch.setattr(timing, "queued_median_ms", lambda call: 2.0)
    problem = WORKLOADS["attention_full"]
    row = Row(problem.name, problem.group, problem.precision)
    work(Job(Settings("reference", True, False), problem, row, ["eager", "library"]), nullcontext)
    assert row.failure is None
    assert row.of("eager").ms == row.of("flash").ms == 2
    assert row.of("cuDNN").failure and row.pytorch_ms == 2
    del row.programs["flash"]
    assert row.pytorch_ms is None


def timed(name, ours, **peers):
    times = {"fusec": ours, "eager": 4, "compile": 2} | peers
    return Row(name, "g", "tf32", bound=1, programs={n: Measurement(ms) for n, ms in times.items()})


def test_the_score_is_against_the_best_peer():
    line = score("all", [timed("a", 0.25), timed("b", 2, cuDNN=1), timed("c", 2.5)])
    assert line.startswith("- all: 1.47 times the best peer")
    assert "1 of 3 (33.3%) at 0.85 or more" in line
    assert "2 of 3 (66.7%) at 0.6 or more" in line


def test_a_failure_means_no_score_and_counts_against_the_shares():
    line = score("all", [timed("a", 1), replace(timed("b", 1), failure="wrong")])
    assert "no score, since 1 failed" in line
    assert "1 of 2 (50.0%) at 0.6" in line


@pytest.mark.parametrize("change", [{}, {"training": True}, {"definition": "another seed's"}])
def test_peers_are_lent_only_for_the_same_work(change):
    row = replace(Row("a", "g", "tf32"), **change)
    Results(rows=[timed("a", 1)]).lend_peers(row)
    assert row.pytorch_ms == (None if change else 2)
    assert "fusec" not in row.programs


def test_selection():
    names = ["1_mm", "10_bmm", "12_conv", "attention"]
    items = [workloads.Chosen(name, "all", "f32", ()) for name in names]
    assert select(items, ["1", "11-12"], []) == [items[0], items[2]]
    assert select(items, ["all"], ["mm"]) == items[2:]
    with pytest.raises(ValueError, match="nothing is called 'pool'"):
        select(items, ["pool"], [])
