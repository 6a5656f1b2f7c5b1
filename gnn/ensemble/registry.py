"""The ensemble members, and the names of the outputs that an ensemble combines."""

from nodelore.gnn.ensemble.base import EnsembleMember
from nodelore.gnn.ensemble.class_descriptions import ClassDescriptionMember
from nodelore.gnn.ensemble.k_neighbours import KNeighboursMember
from nodelore.gnn.ensemble.label_propagation import LabelPropagationMember
from nodelore.gnn.ensemble.multi_hop_linear import MultiHopLinearMember
from nodelore.gnn.ensemble.stacked_trees import StackedTreesMember

ENSEMBLE_MEMBERS: tuple[type[EnsembleMember], ...] = (
    MultiHopLinearMember,
    KNeighboursMember,
    ClassDescriptionMember,
    StackedTreesMember,
    LabelPropagationMember,
)

NETWORK_OUTPUT = "deep"
OUTPUT_NAMES = (NETWORK_OUTPUT, *(name for member in ENSEMBLE_MEMBERS for name in member.output_names))
"""The columns of the ensemble weights in memory. A saved run records its own order."""
