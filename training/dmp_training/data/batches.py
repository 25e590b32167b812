"""Batches that depend only on the seed, the epoch and their index, so that resuming is exact."""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from torch.utils.data import Dataset, Sampler, default_collate

from dmp_saliency.synthesis.rng import Rng
from dmp_training.config.recipe import Recipe, Size
from dmp_training.data.augment import Sample, make_evaluation_sample, make_training_sample
from dmp_training.data.sources import Example


class BatchSpec(NamedTuple):
    """Identifies one batch."""

    epoch: int
    batch_index: int
    example_indices: list[tuple[int, int]]
    """For each example, the index of its source and its index within that source."""


class BatchSampler(Sampler[BatchSpec]):
    """Yields one process's part of each epoch's batches. A source counts `repeat` times."""

    def __init__(
        self, sources: Sequence[Sequence[Example]], recipe: Recipe, rank: int, process_count: int
    ) -> None:
        self.source_sizes = [len(examples) for examples in sources]
        self.draw_counts = [
            round(len(examples) * examples[0].source.repeat) for examples in sources
        ]
        self.batch_size, self.seed = recipe.optimiser.batch_size, recipe.seed
        self.rank, self.process_count, self.epoch = rank, process_count, 0

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch, which with the seed determines the order and the augmentations."""
        self.epoch = epoch

    def __len__(self) -> int:
        return max(1, sum(self.draw_counts) // self.batch_size // self.process_count)

    def __iter__(self) -> Iterator[BatchSpec]:
        generator = np.random.default_rng((self.seed, self.epoch))
        draws = [
            (source_index, int(example_index))
            for source_index, size in enumerate(self.source_sizes)
            for example_index in np.resize(
                generator.permutation(size), self.draw_counts[source_index]
            )
        ]
        batch_count = len(self) * self.process_count
        batches = np.resize(generator.permutation(len(draws)), (batch_count, self.batch_size))
        for batch_index in range(self.rank, batch_count, self.process_count):
            yield BatchSpec(self.epoch, batch_index, [draws[i] for i in batches[batch_index]])


class TrainingBatches(Dataset[Sample]):
    """Augmented batches, indexed by the keys that `BatchSampler` yields."""

    def __init__(self, sources: Sequence[Sequence[Example]], recipe: Recipe) -> None:
        self.sources, self.recipe = sources, recipe

    def __getitem__(self, spec: BatchSpec) -> Sample:
        rng = Rng(self.recipe.seed, spec.epoch, spec.batch_index)
        size, augmentation = rng.choose_item(self.recipe.sizes), self.recipe.augmentation
        examples = [self.sources[source][index] for source, index in spec.example_indices]
        samples = [
            make_training_sample(example, size, augmentation, rng, self._draw_view(example, rng))
            for example in examples
        ]
        batch: Sample = default_collate(samples)
        return batch

    def _draw_view(self, example: Example, rng: Rng) -> Rng | None:
        """Return the generator of one of a frame's fixed crops, if its tokens are cached."""
        if not (self.recipe.has_frozen_vit and example.source.views):
            return None
        name_hash = zlib.crc32(example.files.name.encode(errors="replace"))
        return Rng(name_hash, rng.draw_integer(1, example.source.views))


class EvaluationSamples(Dataset[Sample]):
    """The examples at one size, without augmentation."""

    def __init__(self, examples: Sequence[Example], size: Size) -> None:
        self.examples, self.size = examples, size

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> Sample:
        return make_evaluation_sample(self.examples[index], self.size)
