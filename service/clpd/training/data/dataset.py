"""The training images and their sampling weights."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
from numpy.random import Generator

from clpd.common.arrays import Array
from clpd.geometry.quads import compute_side_lengths
from clpd.imaging.pyramid import Pyramid
from clpd.training.data.samples import Sample

# A set's total weight is its size to this power, which oversamples small sets.
_SET_SIZE_EXPONENT = 0.6
# Two-row plates are rarer and harder than one-row plates.
_ROW_COUNT_EXPONENT = 1.5
# Most hard negatives have a low hardness score and contribute little. The second exponent keeps
# a single image from dominating.
_HARDNESS_EXPONENT, _IMAGE_HARDNESS_EXPONENT = 2.3, 0.75
# Only in an image without plates is every hard negative certain not to be an unlabelled plate.
_PLATE_FREE_IMAGE_WEIGHT = 3
_MAX_CONTEXT = 10
# Pseudo-labels cover only easy plates, and the corners of a crop are estimates.
_PSEUDO_LABELLED_TEXT_WEIGHT, _TEXT_WITH_CORNERS_WEIGHT = 0.7, 2.0
# A plate is oversampled if one of its characters occurs in under this fraction of its set.
_RARE_CHARACTER_FREQUENCY, _RARITY_EXPONENT = 0.05, 0.35


def compute_hard_negative_weights(sample: Sample) -> Array:
    """Return the sampling weight of each of `sample.hard_negatives`."""
    weights: Array = sample.hardness_scores**_HARDNESS_EXPONENT
    return weights


def _measure_context(sample: Sample, pyramid: Pyramid) -> float:
    """Return the image's shorter side in lengths of its longest plate, up to _MAX_CONTEXT."""
    length = compute_side_lengths(sample.corners).max(initial=1)
    return float(min(min(pyramid.width, pyramid.height) / length, _MAX_CONTEXT))


def _compute_text_weights(samples: list[Sample]) -> Array:
    texts = [
        (sample.path.parent, t.text) for sample in samples for t in sample.transcripts.values()
    ]
    set_sizes = Counter(directory for directory, _ in texts)
    counts = Counter((directory, character) for directory, text in texts for character in set(text))

    def compute_weight(sample: Sample, index: int) -> float:
        directory, (text, is_model_labelled, _) = sample.path.parent, sample.transcripts[index]
        frequency = min(counts[directory, character] for character in text) / set_sizes[directory]
        rarity: float = max(_RARE_CHARACTER_FREQUENCY / frequency, 1) ** _RARITY_EXPONENT
        if is_model_labelled:
            return _PSEUDO_LABELLED_TEXT_WEIGHT * rarity
        return _TEXT_WITH_CORNERS_WEIGHT * rarity if sample.exact[index] else rarity

    return np.array(
        [sum(compute_weight(sample, index) for index in sample.transcripts) for sample in samples]
    )


class WeightedSampler:
    """Draws samples in proportion to `weights`. It is falsy if all weights are 0."""

    def __init__(self, samples: list[Sample], weights: Array) -> None:
        self._samples, self._bounds = samples, np.cumsum(weights)

    def __bool__(self) -> bool:
        return bool(len(self._bounds) and self._bounds[-1] > 0)

    def draw(self, rng: Generator) -> Sample:
        index = self._bounds.searchsorted(rng.random() * self._bounds[-1], "right")
        return self._samples[int(index)]


class TrainingDataset:
    """Samples with their images, and one `WeightedSampler` per kind of training example.

    A set is the images of one directory. `foreign_sets` names the sets whose script the reader
    must learn to reject.
    """

    def __init__(
        self, images: Iterable[tuple[Sample, Pyramid]], foreign_sets: Collection[str] = ()
    ) -> None:
        pairs = list(images)
        self.pyramids = {sample.path: pyramid for sample, pyramid in pairs}
        self.samples = samples = [sample for sample, _ in pairs]
        # (sample, plate index), by directory and number of known character positions.
        self.plates_by_character_count = defaultdict[tuple[Path, int], list[tuple[Sample, int]]](
            list
        )
        for sample in samples:
            for index, transcript in sample.transcripts.items():
                self.plates_by_character_count[
                    sample.path.parent, len(transcript.character_centres)
                ].append((sample, index))

        def create_balanced_sampler(weights: Array) -> WeightedSampler:
            directories = [sample.path.parent for sample in samples]
            sizes = Counter(d for d, weight in zip(directories, weights, strict=True) if weight)
            factors = np.array([sizes[d] or 1 for d in directories]) ** (_SET_SIZE_EXPONENT - 1)
            return WeightedSampler(samples, weights * factors)

        plate_counts = np.array([len(sample.corners) for sample in samples])
        plate_weights = np.sqrt(plate_counts)
        is_crop = np.array([sample.is_crop for sample in samples])
        has_corners = np.array([sample.exact.any() for sample in samples])
        is_foreign = np.array([sample.path.parent.name in foreign_sets for sample in samples])
        row_counts = np.array([max(map(len, each.lines.values()), default=0) for each in samples])
        context_sizes = np.array([_measure_context(*pair) for pair in pairs])
        hardness = np.array([compute_hard_negative_weights(sample).sum() for sample in samples])

        self.crops = create_balanced_sampler(is_crop)
        self.with_plates = create_balanced_sampler(~is_crop * plate_weights) or self.crops
        self.with_distant_plates = (
            create_balanced_sampler(~is_crop * plate_weights * context_sizes**2) or self.crops
        )
        self.with_corners = (
            WeightedSampler(samples, has_corners * plate_weights) or self.with_plates
        )
        self.without_plates = create_balanced_sampler(plate_counts == 0) or self.with_plates
        self.with_text = create_balanced_sampler(_compute_text_weights(samples))
        self.with_foreign_text = create_balanced_sampler(is_foreign * plate_weights)
        self.with_lines = WeightedSampler(samples, row_counts**_ROW_COUNT_EXPONENT)
        self.with_hard_negatives = WeightedSampler(
            samples,
            hardness**_IMAGE_HARDNESS_EXPONENT
            * np.where(plate_counts, 1, _PLATE_FREE_IMAGE_WEIGHT),
        )
