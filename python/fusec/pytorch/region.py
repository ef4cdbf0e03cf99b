"""A group as a function of tensors. Its backward pass is another region."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx import Node

from fusec import _native
from fusec._libraries import Layout
from fusec.errors import ArgumentError, InternalError, SpecError, UnsupportedError
from fusec.kernel import Kernel, Plan
from fusec.pytorch import autograd
from fusec.pytorch.backward import derive
from fusec.pytorch.batch import find_batch, leading_size
from fusec.pytorch.effects import is_dropout
from fusec.pytorch.fallback import in_pytorch
from fusec.pytorch.frames import NO_FRAMES, Frame, Frames
from fusec.pytorch.group import Group, switch_of
from fusec.pytorch.kinks import trains_without_tf32
from fusec.pytorch.naming import Open, hidden_sizes
from fusec.pytorch.options import Options
from fusec.pytorch.plans import describe, make_plan, workspace_of
from fusec.pytorch.slices import Samples, Slices
from fusec.pytorch.support import first_error
from fusec.pytorch.tape import Tape, keep_parameters
from fusec.pytorch.values import (
    Bindings,
    bytes_of,
    evaluate,
    hint,
    is_varying_number,
    needs_gradient,
    symbols_of,
    value_of,
)
from fusec.pytorch.writer import write_spec

_MOST_LAUNCHES = 256
_LEAST_SCRATCH = 4 << 20

Sizes = tuple[int, ...]


@lru_cache(maxsize=1024)
def _kernel(
    spec: str, precision: str, device: str, magnitude: int, draws: bool, scratch: tuple[int, ...]
) -> Kernel:
    """Tiles suit the first batch that a kernel sees, so each power of two gets its own."""
    options = {"precision": precision, "device": device, "device_seed": "true" if draws else None}
    if scratch:
        names = Kernel(spec, options, {}).parameters
        options["scratch"] = ",".join(names[position] for position in scratch)
    return Kernel(spec, options, {})


@dataclass(frozen=True)
class Launch:
    spec: str
    plan: Plan
    allocators: Sequence[Callable[[], Tensor]]
    """They give the results the strides that PyTorch would."""
    blanks: tuple[Tensor, ...]
    """The last parameters, which have no elements and only show sizes."""
    slices: Slices | None = None
    """With these, the spec and the plan are those of one slice."""


class Region:
    """Takes the values of `symbols` and the group's parameters.

    Gives the group's results, and then the parameters at `passed` once more. What takes those in
    their place hands its gradient to this region's backward pass, which adds it to its own.
    """

    def __init__(
        self,
        group: Group,
        options: Options,
        tape: Tape | None = None,
        passed: Sequence[int] = (),
        parent: "Region | None" = None,
    ) -> None:
        self.group, self.options, self.is_backward = group, options, parent is not None
        nodes = [node for node in [*group.inputs, *group.calls] if not is_varying_number(node)]
        self.symbols: list[sympy.Symbol] = sorted(symbols_of(nodes), key=str)
        self.draws = any(map(is_dropout, group.calls))
        self.batch = None if parent else find_batch(group)
        self.magnitude = (hint(leading_size(group)) - 1).bit_length()
        self.open = Open.SHAPES if self.symbols else Open.BATCH if self.batch else Open.NONE
        if hidden_sizes(group):
            self.open = Open.ALL
        if parent:
            self.symbols, self.magnitude = parent.symbols, parent.magnitude
        self.frames = Frames.of(group)
        # In a backward pass, the compiler sees to this by itself.
        self.keeps_float32 = tape is not None and not parent and trains_without_tf32(group)
        self.fixed_precision = None if any(map(switch_of, group.calls)) else self._precision()
        # The parameters that nothing needs after a call, unless that call may be repeated.
        self.scratch: tuple[int, ...] = ()
        self.samples: Samples | None = None
        self.launches: dict[tuple[object, ...], Launch | Exception] = {}

        self.tape, self.passed = tape, list(passed)
        self.outputs = [*group.results, *(group.parameters[position] for position in passed)]
        # The others are only saved.
        self.used_outputs = [
            *range(group.strided_count),
            *range(len(group.results), len(self.outputs)),
        ]
        self.derivatives: dict[object, _Derivative] = {}
        self.before_backward: Callable[[bool], object] = lambda is_last: None
        if tape:
            self._lay_out(tape)

    def _lay_out(self, tape: Tape) -> None:
        count = len(self.group.parameters)
        # A second derivative comes back through the saved results. If it comes through the saved
        # parameters in the same way, PyTorch has no two parts to add.
        flowing = [place for node, place in tape.saved.items() if node in tape.flowing]
        if any(place >= count for place in flowing):
            more = [place for place in flowing if place < count and place not in self.passed]
            self.passed += more
            self.outputs += [self.group.parameters[place] for place in more]
        self.first_passed = count + len(self.group.results)
        again = {place: self.first_passed + index for index, place in enumerate(self.passed)}
        places = [again.get(place, place) for place in tape.saved.values()]
        nodes = [*self.group.parameters, *self.outputs]
        self.saved = [(place, self.group.is_passed_by_value(nodes[place])) for place in places]
        self.constant = [i for i, node in enumerate(self.outputs) if node not in tape.flowing]

    def offer(self, positions: Iterable[int]) -> None:
        """Makes the large ones among those parameters scratch."""
        nodes = self.group.parameters
        self.scratch = tuple(
            place
            for place in positions
            if bytes_of(nodes[place]) >= _LEAST_SCRATCH and nodes[place] not in self.group.updated
        )

    def launch_for(self, sizes: Sizes, is_last: bool = True) -> Launch | Exception:
        """Compiles if need be. A spec that the compiler refuses gives its error."""
        # Dynamo does not notice a change of every TF32 switch, so each call reads it.
        key = sizes, self.fixed_precision or self._precision(), self.scratch if is_last else ()
        launch = self.launches.get(key)
        if launch is None:
            if len(self.launches) >= _MOST_LAUNCHES:
                self.launches.clear()
            bindings = dict(zip(self.symbols, sizes, strict=True))
            launch = self.launches[key] = self._compile(bindings, *key[1:])
        return launch

    def _precision(self) -> str:
        precision = self.options.precision_for(self.group.device, self.group.product_kind)
        return "f32" if precision == "tf32" and self.keeps_float32 else precision

    def _compile(
        self, bindings: Bindings, precision: str, scratch: tuple[int, ...]
    ) -> Launch | Exception:
        # An operator may need to know a size, or treat an open one unlike PyTorch.
        while True:
            which = self.open
            spec = write_spec(self.group, bindings, which, batch=self.batch, frames=self.frames)
            try:
                device = self.options.device_for(self.group.device)
                kernel = _kernel(spec, precision, device, self.magnitude, self.draws, scratch)
                return self._in_slices(self._launch_of(spec, kernel, bindings, which), precision)
            except (SpecError, ArgumentError, InternalError) as error:
                if which > Open.NONE:
                    self.open = Open(which - 1)
                    continue
                error.add_note(f"The spec was:\n{spec}")
                if self.options.strict:
                    raise
                warnings.warn(f"fusec leaves a part to PyTorch: {first_error(error)}", stacklevel=2)
                return error

    def _launch_of(self, spec: str, kernel: Kernel, bindings: Bindings, which: Open) -> Launch:
        group = self.group
        parameters = describe(group, bindings, group.device, which, self.frames)
        plan = make_plan(kernel, parameters)
        allocators = []
        for position, (node, found) in enumerate(zip(group.results, plan.results, strict=True)):
            tensor = value_of(node)
            shape = tuple(evaluate(size, bindings) for size in tensor.shape)
            strides = tuple(evaluate(stride, bindings) for stride in tensor.stride())
            frame = self.frames.results.get(node)
            if found.shape != (tuple(frame.shape(shape)) if frame else shape):
                raise InternalError("the results' shapes differ from PyTorch's")
            steps = zip(shape, strides, found.strides, strict=True)
            is_free = position >= group.strided_count and not frame
            if is_free and any(n > 1 and a != b for n, a, b in steps):
                strides = found.strides
            layout = Layout(shape, strides, _name_of(tensor.dtype))
            allocators.append(plan.library.allocator(layout, plan.gpu))
        empty = filter(None, parameters[len(group.parameters) :])
        layouts = (Layout(shape, (1,) * len(shape), _name_of(dtype)) for shape, dtype, _ in empty)
        blanks = tuple(plan.library.allocator(layout, plan.gpu)() for layout in layouts)
        return Launch(spec, plan, allocators, blanks)

    def _in_slices(self, whole: Launch, precision: str) -> Launch:
        group, samples = self.group, self.samples
        if not samples:
            return whole
        parameters = describe(group, {}, group.device)
        workspace = workspace_of(whole.plan, parameters)
        count = samples.count_slices(workspace, parameters)
        if count == 1:
            return whole
        spec = write_spec(group, {}, Open.BATCH, batch=samples.batch)
        device, magnitude = self.options.device_for(group.device), samples.size // count - 1
        parameters = samples.of_slice(parameters, count)
        kernel = _kernel(spec, precision, device, magnitude.bit_length(), self.draws, ())
        plan = make_plan(kernel, parameters)
        # A slice may be too small for a fusion that the whole has.
        if workspace_of(plan, parameters) > 1.5 * workspace / count:
            return whole
        return replace(whole, spec=spec, plan=plan, slices=Slices(samples, count, device))

    def run(self, sizes: Sizes, *inputs: Any) -> Sequence[Tensor]:
        return self.call(_Pass(self, sizes, is_last=not autograd.is_transformed()), inputs)

    def call(self, step: "_Pass", inputs: Sequence[Any]) -> Sequence[Tensor]:
        # A kernel would drop the tangents of forward-mode differentiation.
        if not isinstance(step.launch, Launch) or forward_ad._current_level >= 0:
            if self.is_backward and self.draws:
                raise UnsupportedError("PyTorch cannot draw the mask of fusec's dropout again")
            results = self._in_pytorch(step.sizes, *inputs)
        else:
            results = autograd.call(step, inputs, self.tape is not None)
            if not self.passed or torch.is_grad_enabled():
                return results
        return [*results[: len(self.group.results)], *(inputs[place] for place in self.passed)]

    @cached_property
    def _in_pytorch(self) -> Callable[..., Sequence[Tensor]]:
        return in_pytorch(self.group, self.symbols)

    def derivative(self, given: tuple[bool, ...], wanted: tuple[bool, ...]) -> "_Derivative":
        """For the outputs that are given a gradient, and the parameters that want one."""
        if found := self.derivatives.get((given, wanted)):
            return found
        assert self.tape
        parameters = self.group.parameters
        inputs = [node for node, wants in zip(parameters, wanted, strict=True) if wants]
        if not self.is_backward and not all(map(needs_gradient, inputs)):
            raise InternalError("a tensor requires a gradient that Dynamo did not foresee")
        outputs = [node if has else None for node, has in zip(self.outputs, given, strict=True)]
        backward = derive(self.tape, outputs, inputs)
        group = backward.group
        region = Region(group, self.options, keep_parameters(group), parent=self)
        if self.batch and self.open == Open.BATCH and region.frames == NO_FRAMES:
            region.samples = Samples.of(self.group, self.batch, backward)
        # What was made only to be saved has no reader after the last backward pass.
        own = range(len(parameters) + self.group.strided_count, self.first_passed)
        places = [place for place, _ in self.saved]
        region.offer(
            position
            for position, source in enumerate(backward.sources)
            if source < len(places) and places[source] in own and places.count(places[source]) == 1
        )
        targets = {parameters.index(node): result for node, result in backward.targets.items()}
        found = _Derivative(region, backward.sources, targets)
        return self.derivatives.setdefault((given, wanted), found)

    @cached_property
    def usual_pattern(self) -> tuple[tuple[bool, ...], tuple[bool, ...]]:
        """What `derivative` gets in a plain backward pass from all results."""
        assert self.tape
        used = set(self.used_outputs) - set(self.constant)
        given = (position in used for position in range(len(self.outputs)))
        return tuple(given), tuple(map(needs_gradient, self.group.parameters))


@dataclass(frozen=True)
class _Derivative:
    region: Region
    sources: list[int]
    targets: dict[int, int]


class _Pass(autograd.Step):
    """One call of a region."""

    def __init__(self, region: Region, sizes: Sizes, seed: Any = None, *, is_last: bool) -> None:
        self.region, self.sizes, self.seed = region, sizes, seed
        self.launch = region.launch_for(sizes, is_last)

    def forward(self, inputs: Sequence[Any]) -> Sequence[Tensor]:
        region, launch = self.region, self.launch
        assert isinstance(launch, Launch)
        plan = launch.plan
        if plan.seeded and self.seed is None:
            self.seed = plan.library.device_seed(plan.gpu, None)
        results = [allocate() for allocate in launch.allocators]
        given = _framed(inputs, region.group.parameters, region.frames.parameters)
        out = _framed(results, region.group.results, region.frames.results)
        if launch.slices:
            launch.slices.launch(plan, (*given, *launch.blanks), out, self.seed)
        else:
            plan.launch(_native.view((*given, *launch.blanks), plan.library.export), out, self.seed)
        if region.passed:
            results += [inputs[position].detach() for position in region.passed]
        return results

    def saved(self, values: Sequence[Any]) -> list[Any]:
        return [_number(values[i]) if by_value else values[i] for i, by_value in self.region.saved]

    def constant_outputs(self) -> Sequence[int]:
        return self.region.constant

    def backward(
        self, saved: Sequence[Any], gradients: Sequence[Tensor | None], wanted: tuple[bool, ...]
    ) -> dict[int, Tensor]:
        region, given = self.region, tuple([each is not None for each in gradients])
        if not region.derivatives and (given, wanted) == region.usual_pattern:
            region.before_backward(self.is_last_use)
        derivative = region.derivative(given, wanted)
        if not derivative.targets:
            return {}
        values = (*saved, *gradients)
        inputs = [values[source] for source in derivative.sources]
        step = _Pass(derivative.region, self.sizes, self.seed, is_last=self.is_last_use)
        results = derivative.region.call(step, inputs)
        return {position: results[result] for position, result in derivative.targets.items()}


def _framed(
    values: Sequence[Any], nodes: Sequence[Node], frames: dict[Node, Frame]
) -> Sequence[Any]:
    if not frames:
        return values
    pairs = zip(nodes, values, strict=True)
    return [frames[node].around(value) if node in frames else value for node, value in pairs]


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) else value


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
