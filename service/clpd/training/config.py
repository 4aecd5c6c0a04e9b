"""The settings of a training run. It imports no trainer, so that `--help` stays fast."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from clpd.models.registry import NETWORKS

_INITIAL_LEARNING_RATE, _FINE_TUNING_LEARNING_RATE = 4e-3, 3e-4
_NEW_OCCLUSION_LEARNING_RATE = 1.5e-3
_DISTILLED_NETWORKS = "finder", "refiner", "reader"
_STEPS_HELP = "Training steps for the {}. 0 keeps that of --start."


class TrainingConfig(BaseModel):
    """Each field is a flag of `clpd train`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: str = Field("custom", pattern=r"^\w[\w.-]*$", description="The new model's name.")
    version: str = Field("1", description="The new model's version.")
    store: Path = Field(Path("model_store"), description="The model is written to STORE/NAME.")
    runs: Path = Field(
        Path("runs"), description="Checkpoints and loss logs are written to RUNS/NAME."
    )
    start: str | None = Field(
        None,
        description="The model to fine-tune: a directory, or clpd-nano. Default: random weights.",
    )
    teacher: str | None = Field(
        None,
        description="The model that pseudo-labels the images: corners for boxes, unlabelled "
        "plates and hard negatives. Default: --start.",
    )
    imitate: str | None = Field(
        None,
        description="A stronger model to distil from: the finder, refiner and reader learn its "
        "outputs as well as the labels.",
    )
    fresh: str = Field(
        "",
        pattern=f"^(({'|'.join(NETWORKS)}),?)*$",
        description="Comma-separated networks that start from random weights despite --start, "
        f"with a learning rate of {_INITIAL_LEARNING_RATE}. occlusion starts from the refiner's "
        f"backbone instead, with {_NEW_OCCLUSION_LEARNING_RATE}.",
    )
    backbone: str | None = Field(
        None,
        description="The architecture. Default: that of --start, or nano. large can be "
        "initialised from a nano model.",
    )
    finder_steps: int = Field(2000, ge=0, description=_STEPS_HELP.format("finder"))
    screener_steps: int = Field(
        0,
        ge=0,
        description="Training steps for the screener. 0 keeps that of --start only if the finder "
        "and the refiner are unchanged, since it would reject the new plates that they learn.",
    )
    refiner_steps: int = Field(2000, ge=0, description=_STEPS_HELP.format("refiner"))
    line_steps: int = Field(0, ge=0, description=_STEPS_HELP.format("line network"))
    reader_steps: int = Field(
        0, ge=0, description=_STEPS_HELP.format("reader") + " Needs labels with text."
    )
    occlusion_steps: int = Field(0, ge=0, description=_STEPS_HELP.format("occlusion classifier"))
    teach_text: str = Field(
        "",
        description="Comma-separated directory names of sets whose Latin texts RapidOCR "
        "pseudo-labels.",
    )
    foreign_text: str = Field(
        "",
        description="Comma-separated directory names of sets in a script for which the reader "
        "should return no text.",
    )
    batch_size: int = Field(
        16,
        ge=1,
        description="The finder's batch size. The other networks use 2 to 8 times as many patches.",
    )
    learning_rate: float | None = Field(
        None,
        gt=0,
        description=f"The peak learning rate. Default: {_FINE_TUNING_LEARNING_RATE} with --start, "
        f"otherwise {_INITIAL_LEARNING_RATE}.",
    )
    seed: int = Field(0, ge=0, description="The same seed gives the same run on the same CPU.")
    workers: int = Field(0, ge=0, description="Data loader processes. Use about 8 with a GPU.")
    showings: int = Field(
        1,
        ge=1,
        description="Data-echoing factor: how many steps reuse each batch. Raise it if the GPU "
        "waits for --workers.",
    )
    cache_mb: int = Field(
        2048, ge=0, description="Memory limit for cached synthetic plates, over all workers."
    )
    only: str | None = Field(
        None,
        pattern=f"^({'|'.join(NETWORKS)})$",
        description=f"Train only this network ({', '.join(NETWORKS)}), on one core, and write no "
        "model. Several such commands can run in parallel.",
    )

    @property
    def run_directory(self) -> Path:
        """Where the checkpoints, loss logs and image cache are."""
        return self.runs / self.name

    @property
    def model_directory(self) -> Path:
        """Where the finished model is written."""
        return self.store / self.name

    def get_checkpoint_path(self, network: str) -> Path:
        """Return the path of the checkpoint of `network`, which may not exist yet."""
        return self.run_directory / f"{network}.ckpt"

    def get_step_count(self, network: str) -> int:
        """Return the number of training steps of `network`."""
        return int(getattr(self, NETWORKS[network].steps_setting))

    def is_fine_tuned(self, network: str) -> bool:
        """Return whether `network` starts from the weights of `start`."""
        return bool(self.start) and network not in parse_names(self.fresh)

    def is_distilled(self, network: str) -> bool:
        """Return whether `network` learns the outputs of `imitate`."""
        return (
            bool(self.imitate and self.get_step_count(network)) and network in _DISTILLED_NETWORKS
        )

    def get_learning_rate(self, network: str, is_fine_tuned: bool) -> float:
        """Return the peak learning rate of `network`, fine-tuned from its own weights or not."""
        if is_fine_tuned:
            return self.learning_rate or _FINE_TUNING_LEARNING_RATE
        if self.start:  # `learning_rate` is meant for the fine-tuned networks
            is_occlusion = network == "occlusion"
            return _NEW_OCCLUSION_LEARNING_RATE if is_occlusion else _INITIAL_LEARNING_RATE
        return self.learning_rate or _INITIAL_LEARNING_RATE


def parse_names(comma_separated: str) -> set[str]:
    """Return the non-empty names in `comma_separated`."""
    return {name.strip() for name in comma_separated.split(",")} - {""}
