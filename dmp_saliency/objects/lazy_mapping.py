"""A read-only mapping from object ids to values that are computed on first read."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from dmp_saliency.objects.regions import Region

Value = TypeVar("Value")


class LazyObjectMapping(Mapping[int, Value]):
    """Maps each region's id to `compute_value(region)`, which must be a pure function."""

    def __init__(self, regions: Iterable[Region], compute_value: Callable[[Region], Value]) -> None:
        self._regions = {region.id: region for region in regions}
        self._compute_value = compute_value
        self._values: dict[int, Value] = {}

    def __getitem__(self, object_id: int) -> Value:
        if object_id not in self._values:
            self._values.setdefault(object_id, self._compute_value(self._regions[object_id]))
        return self._values[object_id]

    def __contains__(self, object_id: object) -> bool:
        return object_id in self._regions

    def __iter__(self) -> Iterator[int]:
        return iter(self._regions)

    def __len__(self) -> int:
        return len(self._regions)

    def __repr__(self) -> str:
        return repr(dict(self))

    def get_computed_values(self) -> dict[int, Value]:
        """Return the entries that have been read so far."""
        return dict(self._values)
