"""`clpd train` from end to end: prepare the images, train each network, export, calibrate."""

import shutil
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from clpd.datasets.labels import LabelledImage
from clpd.detector import Detector
from clpd.evaluation.comparison import compare_predictions
from clpd.evaluation.metrics import compute_metrics
from clpd.evaluation.run import predict
from clpd.imaging.pyramid import Pyramid
from clpd.models.config import Search
from clpd.models.manifest import Manifest, StoredNetwork, Text, resolve_model_directory
from clpd.models.model import Model, load_model
from clpd.models.registry import NETWORKS
from clpd.networks.backbones import BACKBONES
from clpd.networks.weights import load_pretrained_weights
from clpd.scheduling.cores import count_usable_cores
from clpd.text.alphabet import ALPHABET, extract_characters
from clpd.training.augmentation.composer import SceneComposer
from clpd.training.augmentation.splicing import locate_characters
from clpd.training.checks import check_config, check_distillation, claim_run_directory
from clpd.training.config import TrainingConfig, parse_names
from clpd.training.data.cache import compute_fingerprint, prepare_samples
from clpd.training.data.dataset import TrainingDataset
from clpd.training.data.loader import BatchLoader
from clpd.training.data.samples import Sample
from clpd.training.data.splits import Split
from clpd.training.export.calibration import calibrate_detection, calibrate_text
from clpd.training.export.networks import export_network, load_stored_network
from clpd.training.loop import Job, fit
from clpd.training.pseudo_labels.lines import pseudo_label_lines
from clpd.training.pseudo_labels.plates import pseudo_label_plates
from clpd.training.pseudo_labels.text import pseudo_label_text
from clpd.training.report import Report
from clpd.training.tasks.base import ModelConfig, get_task

_QUANTIZATION_BATCH_SIZE = 96
_UNRECORDED_SETTINGS = {"store", "runs", "start", "only", "workers", "backbone", "cache_mb"}
_CACHE_DIRECTORY_NAME = "cache"


def train(split: Split, config: TrainingConfig) -> Report | None:
    """Train on `split.training`, and write the model to `config.model_directory`.

    Returns the scores on `split.validation`, or None if `config.only` ends the run early.
    """
    start = load_model(config.start, "cpu") if config.start else None
    teacher = load_model(config.teacher, "cpu") if config.teacher else start
    distillation_teacher = load_model(config.imitate, "cpu") if config.imitate else None
    samples = [Sample.from_image(image) for image in split.training]
    check_config(config, samples, start.manifest if start else None)
    model_config = _create_model_config(samples, config, start)
    if distillation_teacher:
        check_distillation(config, model_config, distillation_teacher.manifest)
    sources = {"start": start, "teacher": teacher, "imitate": distillation_teacher}
    record = config.model_dump(exclude=_UNRECORDED_SETTINGS)
    record |= {role: model and model.manifest.label for role, model in sources.items()}
    cache_directory = config.run_directory / _CACHE_DIRECTORY_NAME
    identity = {"backbone": model_config.backbone, "labels": compute_fingerprint(samples)}
    claim_run_directory(config.run_directory, cache_directory, record | identity)

    # Parallel `--only` runs would otherwise each start a thread for every core.
    torch.set_num_threads(1 if config.only else count_usable_cores())
    composer = _create_composer(samples, config, teacher, cache_directory)
    train_network = partial(
        _train_network, model_config, composer, config, start, distillation_teacher
    )
    if config.only:
        train_network(config.only)
        return None

    staging_directory = config.run_directory / "model"
    staging_directory.mkdir(exist_ok=True)
    networks = _copy_untrained_networks(config, start, staging_directory)
    for name in filter(config.get_step_count, NETWORKS):
        network = train_network(name)
        networks[name] = export_trained(name, network, model_config, composer, staging_directory)
    manifest = _create_manifest(networks, model_config, config, start)
    manifest.data = manifest.data | _count_images(split)
    manifest.training = [*manifest.training, record]
    manifest = _calibrate_model(manifest, staging_directory, split.validation, config)
    report = _score_model(staging_directory, split.validation, config)
    manifest.figures = report.metrics
    manifest.write(staging_directory)
    config.store.mkdir(parents=True, exist_ok=True)
    staging_directory.move(config.model_directory)
    shutil.rmtree(cache_directory, ignore_errors=True)
    return report


def _create_model_config(
    samples: list[Sample], config: TrainingConfig, start: Model | None
) -> ModelConfig:
    """Characters that occur in the labels are appended to the alphabet."""
    patches = {name: kind.patch for name, kind in NETWORKS.items() if kind.patch}
    alphabet, backbone = ALPHABET, "nano"
    if start:
        backbone = start.manifest.backbone
        for name, stored in start.manifest.networks.items():
            if config.is_fine_tuned(name) and stored.patch:
                patches[name] = stored.patch
        if config.is_fine_tuned("reader"):
            alphabet = start.manifest.text.alphabet
    texts = (each.text for sample in samples for each in sample.transcripts.values())
    alphabet += "".join(sorted(set(extract_characters("".join(texts))) - set(alphabet)))
    return ModelConfig(config.backbone or backbone, alphabet, patches)


def _create_composer(
    samples: list[Sample], config: TrainingConfig, teacher: Model | None, cache_directory: Path
) -> SceneComposer:
    def annotate(pyramid: Pyramid, sample: Sample) -> Sample:
        if not teacher:
            return sample
        sample = pseudo_label_plates(teacher, pyramid, sample)
        if sample.path.parent.name in parse_names(config.teach_text):
            sample = pseudo_label_text(teacher, pyramid, sample)
        return pseudo_label_lines(teacher, pyramid, locate_characters(teacher, pyramid, sample))

    images = [
        (sample.promote_pseudo_labels(), pyramid)
        for sample, pyramid in prepare_samples(samples, annotate, cache_directory)
    ]
    dataset = TrainingDataset(images, parse_names(config.foreign_text))
    return SceneComposer(dataset, config.seed, config.cache_mb * 2**20 // max(config.workers, 1))


def _train_network(
    model_config: ModelConfig,
    composer: SceneComposer,
    config: TrainingConfig,
    start: Model | None,
    distillation_teacher: Model | None,
    name: str,
) -> nn.Module:
    torch.manual_seed(config.seed)
    task = get_task(name)
    network = task.build(model_config)
    is_fine_tuned = start is not None and name in start.networks and config.is_fine_tuned(name)
    if start and is_fine_tuned:
        load_pretrained_weights(network, start.read_weights(name))
    elif start and name == "occlusion" and not BACKBONES[start.manifest.backbone].is_wide:
        # Its backbone has the architecture of the narrow refiner's.
        weights = start.read_weights("refiner")
        backbone = {key: value for key, value in weights.items() if key.startswith("backbone.")}
        load_pretrained_weights(network, backbone)
    batch_size = config.batch_size * NETWORKS[name].batch_factor
    make_batch = partial(task.make_batch, model_config, composer, size=batch_size)
    teacher_network = None
    if distillation_teacher and config.is_distilled(name):
        teacher_network = load_stored_network(distillation_teacher, name)
    loader = BatchLoader(make_batch, config.seed, config.workers, config.showings, teacher_network)
    steps, learning_rate = (
        config.get_step_count(name),
        config.get_learning_rate(name, is_fine_tuned),
    )
    checkpoint_path = config.get_checkpoint_path(name)
    fit(network, Job(name, loader, task.compute_loss, steps, learning_rate, checkpoint_path))
    return network


def export_trained(
    name: str,
    network: nn.Module,
    model_config: ModelConfig,
    composer: SceneComposer,
    directory: Path,
) -> StoredNetwork:
    """Write the files of the network `name` to `directory`, quantized on a training batch."""
    rng = np.random.default_rng(0)
    batch = get_task(name).make_batch(model_config, composer, rng, _QUANTIZATION_BATCH_SIZE)
    patch = model_config.patches.get(name)
    stored = export_network(network, batch["pixels"], directory / name, patch)
    stored.text = Text(alphabet=model_config.alphabet) if name == "reader" else None
    return stored


def _copy_untrained_networks(
    config: TrainingConfig, start: Model | None, directory: Path
) -> dict[str, StoredNetwork]:
    """Networks that `start` only borrows from the bundled model remain borrowed.

    An old screener is left out, because it could reject what a new finder or refiner has learnt.
    """
    if not start or not config.start:
        return {}
    source, networks = resolve_model_directory(config.start), {}
    for name, stored in start.manifest.networks.items():
        if name == "screener" and (config.finder_steps or config.refiner_steps):
            continue
        if not config.get_step_count(name) and start.directories[name] == source:
            networks[name] = stored
            for file in stored.files:
                (directory / file.name).write_bytes(file.read(source))
    return networks


def _create_manifest(
    networks: dict[str, StoredNetwork],
    model_config: ModelConfig,
    config: TrainingConfig,
    start: Model | None,
) -> Manifest:
    """Every setting that the run does not determine is inherited from `start`."""
    fields = dict(start.manifest) if start else {}
    fields |= {"name": config.name, "version": config.version, "backbone": model_config.backbone}
    fields["networks"] = {name: networks[name] for name in NETWORKS if name in networks}
    manifest = Manifest(**fields)
    search_changes = {}
    if not start or start.manifest.backbone != model_config.backbone:
        search_changes = dict(BACKBONES[model_config.backbone].search)
    if config.refiner_steps:  # training always includes tight crops
        search_changes["tallest_crop"] = Search().tallest_crop
    manifest.search = manifest.search.model_copy(update=search_changes)
    if start and config.reader_steps and config.is_fine_tuned("reader"):
        alphabet = {"alphabet": model_config.alphabet}
        manifest.networks["reader"].text = start.manifest.text.model_copy(update=alphabet)
    if start and config.occlusion_steps:
        manifest.networks["occlusion"].threshold = start.manifest.networks["occlusion"].threshold
    return manifest


def _count_images(split: Split) -> Counter[str]:
    """Sets that were used only for validation are not training data, and are not counted."""
    directories = {image.path.parent for image in split.training}
    return Counter(
        image.path.parent.name + " crops" * image.is_crop
        for image in (*split.training, *split.validation)
        if image.path.parent in directories
    )


def _calibrate_model(
    manifest: Manifest, directory: Path, images: list[LabelledImage], config: TrainingConfig
) -> Manifest:
    manifest.write(directory)
    if config.reader_steps:  # first, because the text confidence is a feature of the other
        manifest.networks["reader"].text = calibrate_text(load_model(directory, "cpu"), images)
        manifest.write(directory)
    if config.finder_steps or config.refiner_steps:
        calibrated = calibrate_detection(load_model(directory, "cpu"), images)
        # The loaded manifest also lists borrowed networks, whose files are elsewhere.
        manifest = calibrated.model_copy(update={"networks": manifest.networks})
        manifest.write(directory)
    return manifest


def _score_model(directory: Path, images: list[LabelledImage], config: TrainingConfig) -> Report:
    predictions, comparison = predict(Detector(directory, "cpu"), images), None
    if config.start:
        baseline = predict(Detector(config.start, "cpu"), images)
        comparison = compare_predictions(baseline, predictions)
    return Report(len(images), compute_metrics(predictions), comparison)
