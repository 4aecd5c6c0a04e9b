"""What `clpd detect` and `clpd redact` share: the flags of a job, and its messages."""

import argparse
import re
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, Field, PlainValidator

from clpd.cli.flags import add_flags, parse_flags, require_extra
from clpd.cli.printing import print_error
from clpd.common.locations import Location, ObjectPath, parse_location
from clpd.errors import OptionError
from clpd.jobs.disk_map import DiskMap
from clpd.jobs.inputs import InputFile, InputLister, Row
from clpd.jobs.media import MediaKind
from clpd.models.settings import ModelSettings

if TYPE_CHECKING:
    from clpd.jobs.executors import Executor, Job
    from clpd.models.model import Model

_MAX_SKIP_MESSAGES = 20
_MAX_LOCAL_WORKERS = 1024


class JobFlags(BaseModel):
    """The flags that select a job's inputs, its result file and its executor."""

    files_from: str | None = Field(
        None, description="Also process the paths in this file, one on each line. - is stdin."
    )
    output: Annotated[Location | None, PlainValidator(parse_location)] = Field(
        None,
        description="Store the rows in this .jsonl or .parquet file instead of printing them. "
        "Repeating the command resumes the job.",
    )
    workers: int | None = Field(
        None,
        ge=1,
        le=100_000,
        description="The number of worker processes or Ray actors. Default: one per core.",
    )
    ray: str | None = Field(None, description="Run on the Ray cluster at HOST:PORT, or auto.")


def add_job_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        type=parse_location,
        metavar="PATH",
        help="A file or directory. Inputs and outputs may be s3://BUCKET/KEY.",
    )
    add_flags(parser, JobFlags)


def parse_job_flags(arguments: argparse.Namespace) -> JobFlags:
    """Raises OptionError for an invalid flag, and UnavailableError for a missing extra."""
    flags = parse_flags(arguments, JobFlags)
    if flags.output and flags.output.suffix not in (".jsonl", ".parquet"):
        raise OptionError(f"--output must end in .jsonl or .parquet, but is {flags.output}.")
    if flags.output and flags.output.suffix == ".parquet":
        require_extra("parquet", "pyarrow")
    if flags.ray is None:
        if flags.workers and flags.workers > _MAX_LOCAL_WORKERS:
            raise OptionError(f"workers: at most {_MAX_LOCAL_WORKERS} without --ray.")
    # Ray would start a cluster for "" or "local", and Ray Data does not support ray:// clients.
    elif re.fullmatch(r"auto|[^/]+:\d+", flags.ray):
        require_extra("ray", "ray")
    else:
        raise OptionError(
            f"--ray must be auto or a running cluster's HOST:PORT, but is {flags.ray!r}."
        )
    return flags


def load_driver_model(settings: ModelSettings, flags: JobFlags) -> Model:
    """Load the model. Under Ray this only validates it, and the device is that of the actors."""
    from clpd.models.model import load_model

    if flags.ray:
        return load_model(settings.model, "cpu")
    return load_model(settings.model, settings.device, settings.runtime)


def open_job_executor(
    job: Job,
    model: Model,
    settings: ModelSettings,
    flags: JobFlags,
    inputs: DiskMap[InputFile],
    output_directories: Sequence[Location],
    file_count: int,
) -> AbstractContextManager[Executor]:
    """Return the local executor or Ray's, as `flags` select, for `file_count` of the `inputs`."""
    from clpd.jobs.executors import Workload, open_local_executor

    samples = [file.path for file in islice(inputs.iter_values(), 100)]
    is_remote = any(isinstance(path, ObjectPath) for path in (*samples, *output_directories))
    workload = Workload(file_count, flags.workers, is_remote)
    if not flags.ray:
        return open_local_executor(model, job, workload)
    from clpd.jobs.ray_data import open_ray_executor

    label = model.manifest.label
    return open_ray_executor(flags.ray, settings, label, job, output_directories, workload)


def list_inputs(
    paths: Sequence[Location],
    flags: JobFlags,
    kinds: Collection[MediaKind],
    output_directories: Sequence[Location],
) -> DiskMap[InputFile]:
    """List a job's files, and report on standard error which entries are skipped."""
    skip_count = 0

    def report_skip(path: Location, reason: str) -> None:
        nonlocal skip_count
        skip_count += 1
        if skip_count <= _MAX_SKIP_MESSAGES:
            print_error(f"Skipped {path}: {reason}.")

    inputs = InputLister(kinds, output_directories, report_skip).list_inputs(
        paths, flags.files_from
    )
    if skip_count > _MAX_SKIP_MESSAGES:
        print_error(f"Skipped {skip_count - _MAX_SKIP_MESSAGES:,} more files.")
    return inputs


def report_problems(row: Row) -> None:
    """Print the error and the warnings of `row`, if any, on standard error."""
    for message in [row["error"]["detail"]] if "error" in row else row.get("warnings", ()):
        print_error(f"{row['path']}: {message}")
