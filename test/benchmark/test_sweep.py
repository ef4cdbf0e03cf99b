"""The sweep's layers are the same for a seed, varied, and mean the same as specs and in PyTorch."""

import re
import subprocess
import sys

import pytest
import torch

import fusec as package
from bench.accuracy import relative_error
from bench.backend.problems import Drawn
from bench.chains import ROOT
from bench.sweep import draw_layers


def test_a_seed_fixes_the_layers_whatever_their_count():
    assert draw_layers(3, 20) == draw_layers(3)[:20] != draw_layers(4, 20)


def test_reduced_layers_keep_their_form():
    def calls(layer):
        return re.findall(r"(?:F|torch)\.\w+", layer.python())

    assert list(map(calls, draw_layers(5))) == list(map(calls, draw_layers(5, reduced=True)))


@pytest.mark.parametrize(
    "form",
    [
        *(r"a @ b\n", r"a\.mT @ b\n", r"a @ b\.mT", r"a\.mT @ b\.mT", r"x @ w", r"groups=\d"),
        *(
            r"stride=2",
            r"dilation=",
            r"conv_transpose2d",
            r"conv1d",
            r"conv3d",
            r"\] channels_last",
        ),
        *(r"x = torch\.cat", r"y = torch\.cat", r"x = x\[", r"x = x\.unflatten", r"permute"),
        *(r"_pool2d", r"group_norm", r"layer_norm", r"precision: tf32", r"precision: bf16"),
    ],
)
def test_a_sweep_holds(form):
    assert any(re.search(form, layer.spec()) for layer in draw_layers(0))


def test_specs_agree_with_pytorch():
    for layer in draw_layers(0, 110, reduced=True):
        stored = [Drawn.stored(parameter, torch.float32) for parameter in layer.parameters]
        views = [
            eval(f"x{p.view}", {"x": x}) for p, x in zip(layer.parameters, stored, strict=True)
        ]
        expected = Drawn.of(layer).build(torch.float32).function(*(x.double() for x in views))
        kernel = package.compile(layer.spec().replace("bf16[", "f32["), device="reference")
        found = kernel(*stored)
        assert relative_error(found, expected) < 1e-6, layer.spec()
        assert found.is_contiguous() == expected.is_contiguous(), layer.spec()


def test_specs_are_written_without_pytorch(tmp_path):
    script = "import sys; sys.modules['torch'] = None; from bench.__main__ import main; main()"
    words = ["sweep", "--seed", "2", "--count", "3", "--write-specs", tmp_path]
    subprocess.run([sys.executable, "-c", script, *words], cwd=ROOT, check=True)
    written = [path.read_text() for path in sorted(tmp_path.iterdir())]
    assert written == [layer.spec() for layer in draw_layers(2, 3)]
