"""The result of a training run, on its validation images."""

from typing import Any, NamedTuple

from clpd.evaluation.comparison import Comparison

_MIN_INFORMATIVE_IMAGES = 30


class Report(NamedTuple):
    """The new model's metrics, and its comparison with `--start` if there was one."""

    image_count: int
    metrics: dict[str, float]
    comparison: Comparison | None

    def to_dict(self) -> dict[str, Any]:
        """Return the fields of the JSON line that `clpd train` prints."""
        fields: dict[str, Any] = {"held_out": self.metrics}
        if self.comparison:
            differences = self.comparison.metrics
            fields["start"] = {name: round(each.before, 2) for name, each in differences.items()}
            fields |= self.comparison.to_dict()
        return fields

    def format_table(self) -> str:
        """Return the report for a terminal."""
        if self.comparison:
            lines = ["Validation: --start -> new model", self.comparison.format_table()]
        else:
            lines = [f"Validation: {self.image_count} images"]
            lines += [f"{name:16}{value:8.2f}" for name, value in self.metrics.items()]
        if self.image_count < _MIN_INFORMATIVE_IMAGES:
            lines.append(
                f"{self.image_count} validation images are too few to judge a model. "
                "Give more with --validation, or run clpd eval on others."
            )
        return "\n".join(lines)
