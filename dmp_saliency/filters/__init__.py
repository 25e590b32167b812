"""Filters, which remove from the mask what lies outside the workspace or belongs to the robot."""

from dmp_saliency.filters.base import Filter
from dmp_saliency.filters.distance import DepthRange, WorkspaceBox
from dmp_saliency.filters.image import ExclusionImage, LiveExclusion, RegionOfInterest
from dmp_saliency.settings import Settings


def build_workspace_filters(settings: Settings) -> list[Filter]:
    """Return the filters that `settings` enables. Raises InputError for a bad `exclusion_image`."""
    filters: list[Filter] = [LiveExclusion()]
    region = settings.roi_left, settings.roi_right, settings.roi_top, settings.roi_bottom
    if region != (0, 1, 0, 1):
        filters.append(RegionOfInterest(*region))
    if settings.exclusion_image:
        filters.append(ExclusionImage(settings.exclusion_image))
    if settings.min_depth or settings.max_depth:
        filters.append(DepthRange(settings.min_depth, settings.max_depth or float("inf")))
    if settings.workspace_min or settings.workspace_max:
        filters.append(WorkspaceBox(*settings.workspace))
    return filters
