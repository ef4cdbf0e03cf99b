"""Which tensors between regions their reader may overwrite."""

from collections.abc import Mapping, Sequence

from torch.fx import Node

from fusec.pytorch.effects import is_view
from fusec.pytorch.region import Region


def offer_last_uses(regions: Sequence[Region]) -> None:
    """Without gradients, a result that only one later region reads is scratch for that."""
    plain = [region for region in regions if not region.tape]
    made = {node for region in plain for node in region.group.results}
    owners = {node: region for region in regions for node in region.group.calls}
    for region in plain:
        region.offer(
            position
            for position, node in enumerate(region.group.parameters)
            if node in made and _is_read_only_by(node, [region, owners[node]], owners)
        )


def _is_read_only_by(node: Node, regions: Sequence[Region], owners: Mapping[Node, Region]) -> bool:
    """PyTorch takes the views that leave a region, and those show the same memory."""
    return all(
        owners.get(user) in regions and not (is_view(user) and _leaves(user, owners))
        for user in node.users
    )


def _leaves(view: Node, owners: Mapping[Node, Region]) -> bool:
    return any(
        owners.get(user) is not owners[view] or (is_view(user) and _leaves(user, owners))
        for user in view.users
    )
