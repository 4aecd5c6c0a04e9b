"""A paired comparison of two models on the same images.

The image is the unit of resampling, because the plates of one image are not independent.
"""

from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from clpd.common.arrays import Array
from clpd.errors import escape_unprintable
from clpd.evaluation.matching import PlateOutcome
from clpd.evaluation.metrics import LOWER_IS_BETTER, Metric, Predictions, build_metrics

_RESAMPLE_COUNT = 1000
_SIGNIFICANCE_LEVEL = 0.05
_MAX_LISTED_PLATES = 10


class MetricDifference(NamedTuple):
    """One metric under both models.

    Attributes:
        before: The baseline's value.
        after: The candidate's value.
        interval: The 95% bootstrap percentile interval of `after - before`.
        p_value: Of a two-sided permutation test, with Holm's correction over all metrics.
    """

    before: float
    after: float
    interval: tuple[float, float]
    p_value: float

    def to_dict(self) -> dict[str, Any]:
        """Return rounded values for JSON."""
        return {
            "before": round(self.before, 2),
            "after": round(self.after, 2),
            "difference": round(self.after - self.before, 2),
            "interval": [round(bound, 2) for bound in self.interval],
            "p_value": round(self.p_value, 3),
        }


class PlateChange(NamedTuple):
    """A labelled plate that exactly one of the models gets right."""

    before: PlateOutcome
    after: PlateOutcome

    def to_dict(self) -> dict[str, Any]:
        """Return the label, and whether each model found the plate and what it read."""
        image, label, _ = self.before
        return {"path": str(image.path), "box": label.box.round(2).tolist(), "text": label.text} | {
            name: {"found": outcome.detection is not None, "text": outcome.text}
            for name, outcome in self._asdict().items()
        }

    def describe(self) -> str:
        """Return the change as `before -> after`."""
        return " -> ".join(_describe_outcome(outcome) for outcome in self)


@dataclass(frozen=True)
class Comparison:
    """The differences between a baseline and a candidate model on `image_count` images."""

    image_count: int
    metrics: dict[str, MetricDifference]
    fixed: list[PlateChange]
    broken: list[PlateChange]

    @property
    def better(self) -> list[str]:
        """The metrics in which the candidate is significantly better."""
        return self._list_significant(is_improvement=True)

    @property
    def worse(self) -> list[str]:
        """The metrics in which the candidate is significantly worse."""
        return self._list_significant(is_improvement=False)

    def _list_significant(self, is_improvement: bool) -> list[str]:
        return [
            name
            for name, (before, after, _, p_value) in self.metrics.items()
            if p_value < _SIGNIFICANCE_LEVEL
            and (after < before if name in LOWER_IS_BETTER else after > before) == is_improvement
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the whole comparison for JSON."""
        return {
            "metrics": {name: metric.to_dict() for name, metric in self.metrics.items()},
            "better": self.better,
            "worse": self.worse,
            "fixed": [change.to_dict() for change in self.fixed],
            "broken": [change.to_dict() for change in self.broken],
        }

    def format_table(self) -> str:
        """Return the comparison for a terminal, with the first few changed plates."""
        significance_labels = dict.fromkeys(self.better, "better") | dict.fromkeys(
            self.worse, "WORSE"
        )
        lines = [f"{f'{self.image_count} images':16}  before   after  change  95% interval"]
        for name, (before, after, (low, high), _) in self.metrics.items():
            values = f"{before:8.2f}{after:8.2f}{after - before:+8.2f}  {low:+.2f} to {high:+.2f}"
            lines.append(f"{name:16}{values:46}{significance_labels.get(name, '')}".rstrip())
        if not significance_labels:
            lines.append("No difference is statistically significant on these images.")
        for heading, changes in ("fixed", self.fixed), ("broken", self.broken):
            lines.append(f"Plates {heading}: {len(changes)}")
            for change in changes[:_MAX_LISTED_PLATES]:
                lines.append(f"  {change.before.image.path}: {change.describe()}")
            if len(changes) > _MAX_LISTED_PLATES:
                lines.append(f"  and {len(changes) - _MAX_LISTED_PLATES} more, in the JSON output")
        return "\n".join(map(escape_unprintable, lines))


def compare_predictions(baseline: Predictions, candidate: Predictions) -> Comparison:
    """Compare two models' predictions on the same images. The result is deterministic."""
    pairs = zip(chain(*baseline.outcomes), chain(*candidate.outcomes), strict=True)
    changes = [PlateChange(*pair) for pair in pairs if pair[0].is_correct != pair[1].is_correct]
    return Comparison(
        len(baseline.images),
        _compare_metrics(baseline, candidate) if baseline.images else {},
        fixed=[change for change in changes if change.after.is_correct],
        broken=[change for change in changes if change.before.is_correct],
    )


def _compare_metrics(baseline: Predictions, candidate: Predictions) -> dict[str, MetricDifference]:
    # A vector of counts has the baseline's images, then the candidate's.
    image_count, rng = len(baseline.images), np.random.default_rng(0)
    is_candidate = np.repeat([0, 1], image_count)
    uniform = np.full(image_count, 1 / image_count)
    resamples = np.tile(rng.multinomial(image_count, uniform, _RESAMPLE_COUNT), 2)
    # Under the null hypothesis, exchanging the models' results on an image changes nothing.
    permutations = is_candidate ^ np.tile(rng.integers(2, size=(_RESAMPLE_COUNT, image_count)), 2)

    def compute_difference(metric: Metric, is_after: Array, counts: Array | int = 1) -> float:
        return metric(counts * is_after) - metric(counts * (1 - is_after))

    differences = {}
    for name, metric in build_metrics([baseline, candidate]).items():
        before, after = metric(1 - is_candidate), metric(is_candidate)
        if np.isnan(after - before):
            continue
        resampled = [compute_difference(metric, is_candidate, counts) for counts in resamples]
        low, high = np.nanpercentile(resampled, [2.5, 97.5]).tolist()
        permuted = np.abs([compute_difference(metric, is_after) for is_after in permutations])
        smaller_count = int((permuted < abs(after - before) - 1e-9).sum())
        p_value = 1 - smaller_count / (_RESAMPLE_COUNT + 1)
        differences[name] = MetricDifference(before, after, (low, high), p_value)
    return _apply_holm_correction(differences)


def _apply_holm_correction(differences: dict[str, MetricDifference]) -> dict[str, MetricDifference]:
    """Without it, one of a dozen metrics would often differ by chance."""
    corrected, p_value = dict(differences), 0.0
    for rank, name in enumerate(sorted(differences, key=lambda name: differences[name].p_value)):
        p_value = max(p_value, min((len(differences) - rank) * differences[name].p_value, 1))
        corrected[name] = differences[name]._replace(p_value=p_value)
    return corrected


def _describe_outcome(outcome: PlateOutcome) -> str:
    if outcome.detection is None:
        return "missed"
    return (outcome.text or "unread") if outcome.label.text else "found"
