"""A hash that identifies a model, for example when a calibration resumes from a checkpoint."""

import hashlib

import numpy as np
import pymc as pm
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import toposort

from conjucheck.backends.pymc.dtype_promotion import promote_graph_dtypes
from conjucheck.backends.pymc.log_density_graph import LogDensityGraph, convert_to_tensor


def compute_fingerprint(model: pm.Model, *, include_transforms: bool = True) -> str:
    """Return the SHA-256 digest of the model's graph and constants, excluding observed values."""
    variables = [*model.basic_RVs, *model.deterministics, *model.potentials]
    graphs = [convert_to_tensor(variable) for variable in variables]
    graphs = promote_graph_dtypes(
        [
            *graphs,
            *(LogDensityGraph(model).build_unconstrained_values() if include_transforms else ()),
        ]
    )
    digest = hashlib.sha256(repr([variable.name for variable in variables]).encode())
    variable_indices: dict[Variable, int] = {}
    for node in toposort(graphs):
        for variable in (*node.inputs, *node.outputs):
            if variable not in variable_indices and isinstance(variable, Constant):
                value = variable.data
                is_array = isinstance(value, np.ndarray)
                digest.update(value.tobytes() if is_array else repr(value).encode())
            variable_indices.setdefault(variable, len(variable_indices))
        digest.update(
            f"{node.op}{[(variable_indices[v], str(v.type)) for v in node.inputs]}".encode()
        )
    return digest.hexdigest()
