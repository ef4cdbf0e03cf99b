"""A value for two regions whose backward passes may run apart, so that neither can add the other's
gradient to its own."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx import Graph, Node

from fusec.pytorch import autograd
from fusec.pytorch.effects import ATEN
from fusec.pytorch.group import Group
from fusec.pytorch.region import Region, Sizes
from fusec.pytorch.tape import keep_parameters
from fusec.pytorch.values import NEEDS_GRADIENT, ROLE, value_of, with_value


class Fork:
    """Gives a parameter of `region` twice. Its backward pass is a spec that adds the gradients."""

    def __init__(self, node: Node, region: Region) -> None:
        self.node, self.region = node, region

    def run(self, sizes: Sizes, value: Tensor) -> Sequence[Tensor]:
        if forward_ad._current_level >= 0 or not torch.is_grad_enabled():
            return value, value
        return autograd.call(_Pass(self, sizes), [value], True)

    @cached_property
    def adder(self) -> Region:
        graph, value = Graph(), value_of(self.node)
        parts = [with_value(graph.placeholder(name), value) for name in ("first", "second")]
        for part in parts:
            part.meta |= {ROLE: "dy", NEEDS_GRADIENT: True}
        total = with_value(graph.call_function(torch.ops.aten.add.Tensor, tuple(parts)), value)
        total.meta |= {ATEN: True, NEEDS_GRADIENT: True}
        group = Group([total], [], [total])
        return Region(group, self.region.options, keep_parameters(group), parent=self.region)


class _Pass(autograd.Step):
    def __init__(self, fork: Fork, sizes: Sizes) -> None:
        self.fork, self.sizes, self.seed = fork, sizes, None

    def forward(self, inputs: Sequence[Any]) -> Sequence[Tensor]:
        return inputs[0].detach(), inputs[0].detach()

    def saved(self, values: Sequence[Any]) -> list[Any]:
        return []

    def constant_outputs(self) -> Sequence[int]:
        return ()

    def backward(
        self, saved: Sequence[Any], gradients: Sequence[Tensor | None], wanted: tuple[bool, ...]
    ) -> dict[int, Tensor]:
        given = [each for each in gradients if each is not None]
        return dict(enumerate(self.fork.adder.run(self.sizes, *given)[:1] if given[1:] else given))
