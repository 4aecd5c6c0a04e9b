"""A network's training losses, as a CSV file and a plot beside its checkpoint."""

import csv
from pathlib import Path

from matplotlib.figure import Figure

# `step`, `learning_rate`, then `total` and each loss term, as means since the previous row.
type LossRow = dict[str, float]


def write_loss_log(rows: list[LossRow], path: Path) -> None:
    """Replace the CSV file at `path` with `rows`, of which there must be at least one."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def save_loss_plot(rows: list[LossRow], title: str, path: Path) -> None:
    """Plot each loss in `rows` against the step, in its own panel: their scales differ."""
    names = [name for name in rows[0] if name not in ("step", "learning_rate")]
    figure = Figure((7, 0.6 + 1.6 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for name, axes in zip(names, panels, strict=True):
        axes.plot([row["step"] for row in rows], [row[name] for row in rows], marker=".")
        axes.set_ylabel(name)
        axes.grid(alpha=0.3)
    panels[-1].set_xlabel("Step")
    figure.suptitle(f"Training loss: {title}")
    figure.savefig(path)
