"""The values of the heuristic decoder that are fitted to a checkpoint."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HeuristicParameters:
    """Thresholds and regression weights. Distances are in the embedding's units.

    The defaults serve models whose manifest has no values, and a user's own segmenter.
    """

    boundary_threshold: float = 0.18
    """The boundary probability above which the mask is cut. Lower splits more."""
    depth_step_fraction: float = 0.025
    """The relative difference between adjacent depths that counts as a depth step."""
    depth_step_evidence: float = 0.15
    """Added to the boundary probability at a depth step. It is below the threshold, because the
    rim of a mug is a step too."""
    min_core_fraction: float = 6e-4
    """Of the image area. A smaller piece between cuts joins its neighbours."""
    min_instance_fraction: float = 2e-4
    """Of the image area. A smaller connected component is a speck, and gets no label."""

    cluster_radius: float = 1.3
    """The mean-shift bandwidth. Smaller splits more."""
    min_cluster_size: int = 8
    """In embedding pixels."""
    max_merge_cost: float = 1.3
    """Two pieces merge while their embedding distance plus a penalty is at most this."""
    boundary_penalty: float = 1.0
    """For pieces that touch, per unit of mean boundary probability between them."""
    gap_penalty: float = 0.7
    """For pieces that do not touch, as where one object lies across another."""

    quality_bias: float = -3.72
    """This and the five weights are a logistic regression, fitted on held-out rendered scenes."""
    quality_log_area_weight: float = 0.36
    quality_log_uncertainty_weight: float = -1.81
    quality_contact_weight: float = -3.79
    quality_spread_weight: float = -2.9
    quality_separation_weight: float = 1.11
    quality_max_area_fraction: float = 0.03
    """The area term saturates at this fraction of the image."""
    quality_max_separation: float = 3.0
    """The separation term, the distance to the nearest other instance, saturates here."""
    quality_default_spread: float = 0.4
    """This and the next replace their terms where the model has no embedding."""
    quality_default_separation: float = 2.0
