"""The choices for `optimizer.rule`. Each turns gradients into directions of about the same size."""

import jax
import optax
from jaxtyping import Array
from optax.contrib import MuonDimensionNumbers


def _muon() -> optax.GradientTransformation:
    """Orthogonalises each kernel's momentum (Jordan and others, 2024). Vectors are left to Adam."""

    def as_matrix(weights: Array) -> MuonDimensionNumbers | None:
        outputs = weights.ndim - 1
        return MuonDimensionNumbers(tuple(range(outputs)), outputs) if outputs and weights.shape[-1] > 1 else None

    # Optax negates the rate, and 0.2 is the usual size of Adam's directions.
    return optax.contrib.muon(
        -1.0, consistent_rms=0.2, muon_weight_dimension_numbers=lambda params: jax.tree.map(as_matrix, params)
    )


UPDATE_RULES = {"adam": optax.scale_by_adam, "muon": _muon}
