"""mode="reduce-overhead": a compiled graph as the replay of a CUDA graph.

A replay works on fixed addresses. Weights and written inputs are used where they are, other inputs
are copied in, and results are copied out, so no call overwrites what an earlier one returned.
A call that a replay would not serve runs in the plain way.
"""

import operator
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.autograd import forward_ad
from torch.fx import Graph, Node

from fusec.pytorch.effects import is_aten, is_constant, is_item, own_name
from fusec.pytorch.group import Group
from fusec.pytorch.lifetimes import may_write_to
from fusec.pytorch.lowering import SWITCHES
from fusec.pytorch.options import Options
from fusec.pytorch.recording import RECORDERS, Recording
from fusec.pytorch.values import (
    is_call,
    is_ever_written,
    is_plain,
    is_scalar,
    is_tensor,
    memory_of,
    needs_gradient,
    state_name,
    tensors_of,
    value_of,
)

_MOST_RECORDINGS = 64
_MOST_KEYS = 1024


def with_replays(
    function: Callable[..., Any], graph: Graph, steps: Sequence[Node | Group], options: Options
) -> Callable[..., Any]:
    """`function` runs the `steps` of `graph`."""
    # Dynamo passes a module's floats as CPU tensors, even where the graph holds their values.
    read = (node for node in graph.nodes if node.users or node.op != "placeholder")
    devices = {tensor.device for tensor in tensors_of(*read)}
    if not any(device.type in RECORDERS for device in devices):
        return function
    reason = "its tensors are on several devices" if len(devices) > 1 else _obstacle(graph, steps)
    if reason:
        _warn(reason)
        return function
    return _Replays(function, graph, steps, options, devices.pop()).run


def _warn(reason: str) -> None:
    warnings.warn(f"fusec runs a graph without a CUDA graph: {reason}", stacklevel=3)


def _obstacle(graph: Graph, steps: Sequence[Node | Group]) -> str | None:
    if not all(map(is_plain, tensors_of(*graph.nodes))):
        return "a tensor is sparse, nested, transformed or of a subclass"
    for node in (step for step in steps if isinstance(step, Node) and is_call(step)):
        if is_scalar(node) and own_name(node) == "item":
            return "it reads a tensor's value"
        is_operator = is_aten(node) or isinstance(node.target, OpOverload | OpOverloadPacket)
        only_computes = is_item(node) or is_constant(node) or node.target is operator.setitem
        if not (is_operator or only_computes or is_scalar(node) or own_name(node) in SWITCHES):
            return f"a replay might not do all that {own_name(node)} does"
    inputs = graph.find_nodes(op="placeholder")
    if any(needs_gradient(x) and is_ever_written(value_of(x)) for x in _written(inputs, steps)):
        return "it writes to an input that has a gradient"
    seen = memory_of(*inputs)
    (output,) = graph.find_nodes(op="output")
    for result in output.args[0]:
        memory = memory_of(result) if isinstance(result, Node) else set()
        if memory & seen:
            return "a result shares memory with an input or another result"
        seen |= memory
    return None


def _written(inputs: Sequence[Node], steps: Sequence[Node | Group]) -> list[Node]:
    """Errs on the side of too many."""
    changed: list[Node] = []
    for step in steps:
        if isinstance(step, Group):
            changed += step.updated
        elif own_name(step).endswith("_norm"):
            # Its schema does not say that it updates the running statistics.
            changed += step.all_input_nodes[1:]
        else:
            operands = filter(is_tensor, may_write_to(step))
            changed += (each for each in operands if is_ever_written(value_of(each)))
    memory = memory_of(*changed)
    return [node for node in inputs if memory_of(node) & memory]


def _switches() -> object:
    autocast = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), autocast


class _Replays:
    def __init__(
        self,
        function: Callable[..., Any],
        graph: Graph,
        steps: Sequence[Node | Group],
        options: Options,
        device: torch.device,
    ) -> None:
        self.function, self.options, self.device = function, options, device
        self.recorder = RECORDERS[device.type](device)
        inputs = graph.find_nodes(op="placeholder")
        written = _written(inputs, steps)

        def places(holds: Callable[[Node], object]) -> list[int]:
            return [place for place, node in enumerate(inputs) if holds(node)]

        def stays(node: Node) -> bool:
            is_weight = state_name(node) or isinstance(value_of(node), torch.nn.Parameter)
            return is_tensor(node) and bool(is_weight or node in written)

        self.numbers = places(lambda node: not is_tensor(node))
        self.fixed = places(stays)
        self.copied = places(lambda node: is_tensor(node) and not stays(node))
        self.written = places(written.__contains__)
        self.counted = places(lambda node: node in written and is_ever_written(value_of(node)))
        self.recordings: dict[object, Recording] = {}
        self.seen: set[object] = set()
        self.is_refused = False
        self.lock = threading.RLock()

    def run(self, *inputs: Any) -> Any:
        if self.is_refused or not self._is_usual(inputs):
            return self.function(*inputs)
        switches = _switches()
        key = (
            *[inputs[place].data_ptr() for place in self.fixed],
            *[(inputs[place].shape, inputs[place].stride()) for place in self.copied],
            *[inputs[place] for place in self.numbers],
            *[self.options.precision_for(self.device, kind) for kind in ("conv", "matmul")],
            self.recorder.stream(),
            switches,
        )
        with self.lock:
            recording = self.recordings.get(key) or self._record(key, inputs)
            if recording and recording.is_free():
                results = recording.run(inputs)
                if self.counted:
                    torch.autograd.graph.increment_version([inputs[i] for i in self.counted])
                return results
        results = self.function(*inputs)
        if _switches() != switches:
            self._refuse("it ends inside no_grad or autocast")
        if len(self.seen) >= _MOST_KEYS:
            self.seen.clear()
        self.seen.add(key)
        return results

    def _is_usual(self, inputs: Sequence[Any]) -> bool:
        if (
            self.recorder.is_recording()
            or forward_ad._current_level >= 0
            or torch._C._are_functorch_transforms_active()
            or torch._C._autograd._top_saved_tensors_default_hooks(False)
        ):
            return False
        # The copy of an input would miss a write to its memory.
        written = {inputs[place].untyped_storage().data_ptr() for place in self.written}
        return not written or written.isdisjoint(
            inputs[place].untyped_storage().data_ptr() for place in self.copied
        )

    def _record(self, key: object, inputs: Sequence[Any]) -> Recording | None:
        """Only once a plain call has loaded the kernels, and let PyTorch's libraries start."""
        if key not in self.seen or len(self.recordings) >= _MOST_RECORDINGS:
            return None
        try:
            made = Recording(self.function, inputs, self.copied, self.written, self.recorder)
        except RuntimeError as error:
            # Recording runs nothing, so the call can still be made.
            self._refuse(str(error).partition("\n")[0])
            return None
        return self.recordings.setdefault(key, made)

    def _refuse(self, reason: str) -> None:
        self.is_refused = True
        _warn(reason)
