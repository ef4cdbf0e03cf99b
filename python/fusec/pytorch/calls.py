"""A call in the language, and the arguments of an ATen operator by name."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch.fx import Node

from fusec.pytorch.values import is_tensor

REQUIRED = object()

# A result's device and strides are set where it leaves a spec.
_IGNORED = {
    *("cudnn_enable", "cudnn_enabled", "device", "implicit", "layout", "memory_format"),
    "pin_memory",
}


@dataclass(frozen=True)
class Call:
    name: str
    """A call without a name is its argument."""
    arguments: list[Any]
    """Nodes, calls and Python's values, also in lists and slices."""
    keywords: dict[str, Any] = field(default_factory=dict)
    updates: list[Node] = field(default_factory=list)
    """The parameters that it changes, such as running statistics."""

    def nodes(self) -> Iterator[Node]:
        """Once for each mention."""
        pending = [*self.arguments, *self.keywords.values()][::-1]
        while pending:
            item = pending.pop()
            if isinstance(item, Node):
                yield item
            elif isinstance(item, Call):
                yield from item.nodes()
            elif isinstance(item, list | tuple):
                pending += reversed(item)
            elif isinstance(item, slice):
                pending += [item.step, item.stop, item.start]


def _parameters(node: Node) -> Any:
    return node.target._schema.arguments  # type: ignore[union-attr]


def defaults_of(node: Node) -> dict[str, object]:
    return {
        each.name: each.default_value if each.has_default_value() else REQUIRED
        for each in _parameters(node)
    }


def arguments_of(node: Node) -> dict[str, Any]:
    """Those of an ATen operator, by the names in its schema, and with its defaults."""
    defaults = defaults_of(node)
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def tidy_call(node: Node, name: str, signature: Mapping[str, object] | None = None) -> Call:
    """The call as people write it: tensors in order, settings by keyword, and no defaults.

    `signature` has the language's parameters and defaults, where those differ from ATen's.
    """
    given, call = arguments_of(node), Call(name, [])
    by_keyword = {each.name for each in _parameters(node) if each.kwarg_only}
    for position, (parameter, default) in enumerate((signature or defaults_of(node)).items()):
        value = given[parameter]
        if re.match("conv|.*_pool", name):
            value, default = _merged(value), _merged(default)
        elif parameter == "dim" and isinstance(value, list) and len(value) == 1:
            (value,) = value
        if parameter in _IGNORED:
            continue
        in_order = position == len(call.arguments) and parameter not in by_keyword
        if in_order and (default is REQUIRED or is_tensor(value)):
            call.arguments.append(value)
        elif value != default:
            call.keywords[parameter] = value
    return call


def _merged(value: object) -> object:
    """2 for (2, 2)."""
    return value[0] if isinstance(value, list | tuple) and len(set(value)) == 1 else value
