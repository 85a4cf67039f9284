"""Starts a model from a checkpoint that has other classes and predicates."""

import re

import torch

from vidgraph.models.checkpoints import PredicateModel
from vidgraph.models.layers import ClassTable
from vidgraph.models.outputs import OutputWeights


def _closest_members(source: PredicateModel, predicates: tuple[str, ...]) -> list[int]:
    """Those that know the most of these predicates."""
    vocabularies = source.info.member_predicates or [()] * len(source.members)
    shared = [len(set(own).intersection(predicates)) for own in vocabularies]
    return [number for number, count in enumerate(shared) if count == max(shared)]


@torch.no_grad()
def transfer_weights(source: PredicateModel, target: PredicateModel) -> None:
    """Copy what the two share: rows by their names, and other tensors if their shapes agree."""
    theirs = dict(source.named_modules())
    vocabularies = target.info.member_predicates or [target.info.predicates] * len(target.members)

    def donor(member: re.Match[str]) -> str:
        number = int(member[1])
        closest = _closest_members(source, vocabularies[number])
        return f"members.{closest[number % len(closest)]}"

    for name, module in target.named_modules():
        other = theirs.get(re.sub(r"^members\.(\d+)", donor, name))
        if other is None or name.startswith("calibrator"):
            continue
        if isinstance(module, ClassTable) and isinstance(other, ClassTable):
            module.weight.copy_(other.weight[other.index.rows(target.info.words)])
        elif isinstance(module, OutputWeights) and isinstance(other, OutputWeights):
            places = {row_name: row for row, row_name in enumerate(other.row_names)}
            for row, row_name in enumerate(module.row_names):
                if row_name in places and other.rows.shape[1:] == module.rows.shape[1:]:
                    module.rows[row] = other.rows[places[row_name]]
        else:
            known = other.state_dict()
            for key, tensor in module.state_dict().items():
                # These belong to the old predicates.
                own = "." not in key and key not in ("bank", "frame_calibration", "rare_lift")
                if own and key in known and known[key].shape == tensor.shape:
                    tensor.copy_(known[key])
