"""Checks of a run's settings, before any expensive work."""

import json
import os
import shutil
from pathlib import Path

from clpd.errors import LabelError, OptionError
from clpd.models.manifest import Manifest
from clpd.models.registry import NETWORKS
from clpd.networks.backbones import BACKBONES
from clpd.training.config import TrainingConfig, parse_names
from clpd.training.data.samples import Sample
from clpd.training.tasks.base import ModelConfig


def check_config(config: TrainingConfig, samples: list[Sample], start: Manifest | None) -> None:
    """Raise OptionError or LabelError unless `config` can train on `samples` from `start`."""
    if config.model_directory.exists():
        raise OptionError(
            f"{config.model_directory} already exists. Choose another --name, or delete it."
        )
    if not any(len(sample.corners) for sample in samples):
        raise LabelError(
            "No labelled plate remains for training after the validation images are set aside. "
            "Add images with plates."
        )
    required = [name for name, kind in NETWORKS.items() if kind.required]
    if not start and not all(map(config.get_step_count, required)):
        raise OptionError("Without --start, --finder-steps and --refiner-steps must be above 0.")
    _check_backbone(config, start)
    if config.only and not config.get_step_count(config.only):
        flag = "--" + NETWORKS[config.only].steps_setting.replace("_", "-")
        raise OptionError(f"--only {config.only} needs {flag}.")
    if config.teach_text and not (start or config.teacher):
        raise OptionError("--teach-text needs --start or --teacher, which locates the text rows.")
    set_names = parse_names(config.teach_text) | parse_names(config.foreign_text)
    if unknown := set_names - {sample.path.parent.name for sample in samples}:
        raise OptionError(f"No training set has the directory name {min(unknown)!r}.")
    if config.reader_steps and not config.teach_text and not any(s.transcripts for s in samples):
        raise LabelError("--reader-steps needs labels with text. Add some, or use --teach-text.")


def _check_backbone(config: TrainingConfig, start: Manifest | None) -> None:
    if config.backbone is None:
        return
    if config.backbone not in BACKBONES:
        raise OptionError(
            f"Unknown backbone {config.backbone!r}. Choose from {', '.join(BACKBONES)}."
        )
    if start and config.backbone != start.backbone:
        if BACKBONES[config.backbone].grows_from != start.backbone:
            raise OptionError(
                f"The backbone {config.backbone} cannot be initialised from {start.backbone}. "
                "Omit --backbone or --start."
            )
        if not config.finder_steps:
            raise OptionError("Changing --backbone needs --finder-steps above 0.")


def check_distillation(
    config: TrainingConfig, model_config: ModelConfig, teacher: Manifest
) -> None:
    """Raise OptionError unless the inputs and classes of `teacher` equal the new model's."""
    for name in filter(config.is_distilled, model_config.patches):
        has_other_alphabet = name == "reader" and teacher.text.alphabet != model_config.alphabet
        if has_other_alphabet or teacher.networks[name].patch != model_config.patches[name]:
            raise OptionError(
                f"--imitate: the {name} of {teacher.label} has a different patch size or "
                "alphabet. Train that model on the same labels first."
            )


def claim_run_directory(directory: Path, cache_directory: Path, record: dict[str, object]) -> None:
    """Ensure that the checkpoints and the cache in `directory` belong to the run `record`.

    Raises:
        OptionError: `directory` has checkpoints of a run with another record.
    """
    path = directory / "run.json"
    if path.exists():
        if json.loads(path.read_text(encoding="utf-8")) == record:
            return
        if any(directory.glob("*.ckpt")):
            raise OptionError(
                f"{directory} has checkpoints for other settings or data. Repeat the original "
                "command to resume it, choose another --name, or delete the directory."
            )
        shutil.rmtree(cache_directory, ignore_errors=True)
    directory.mkdir(parents=True, exist_ok=True)
    temporary_path = directory / f"run.{os.getpid()}"
    temporary_path.write_text(json.dumps(record), encoding="utf-8")
    temporary_path.replace(path)
