"""`clpd detect`: detect the plates in image files."""

import argparse
from contextlib import AbstractContextManager

from clpd.cli.flags import Subparsers, add_flags, get_flag_values, load_model_settings, parse_flags
from clpd.cli.job_flags import (
    add_job_flags,
    list_inputs,
    load_driver_model,
    open_job_executor,
    parse_job_flags,
    report_problems,
)
from clpd.cli.printing import CsvPrinter, print_json
from clpd.common.locations import parse_location
from clpd.detection.options import Options
from clpd.errors import OptionError
from clpd.jobs.inputs import InputFile, Row, assign_output_names
from clpd.models.settings import ModelSettings


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("detect", help="Print the plates in images, one JSON line each.")
    add_job_flags(parser)
    parser.add_argument(
        "--draw", type=parse_location, metavar="DIR", help="Save images with plates outlined."
    )
    parser.add_argument(
        "--crops", type=parse_location, metavar="DIR", help="Save each plate's crop."
    )
    parser.add_argument("--csv", action="store_true", help="Print a table for a spreadsheet.")
    parser.add_argument(
        "--metadata", action="store_true", help="Add each image's GPS position and capture time."
    )
    parser.add_argument("--url", help="Use the service at this URL, with the key CLPD_API_KEY.")
    add_flags(parser, Options)
    add_flags(parser, ModelSettings)
    parser.set_defaults(run=run_detect)


def run_detect(arguments: argparse.Namespace) -> int:
    """Return the exit status: 1 if any file failed."""
    options, flags = parse_flags(arguments, Options), parse_job_flags(arguments)
    if arguments.url and (flags.workers or flags.ray or get_flag_values(arguments, ModelSettings)):
        raise OptionError("With --url the service selects the model, device, runtime and workers.")
    if arguments.crops and options.crop == "none":
        raise OptionError("--crops needs crops. Leave out --crop none.")
    if arguments.csv and flags.output:
        raise OptionError("--csv prints to standard output. Leave out --output.")
    from clpd.common.storage import IfExists
    from clpd.jobs.detect import DetectJob, open_service_executor
    from clpd.jobs.executors import Executor
    from clpd.jobs.results import ResultFile
    from clpd.jobs.rows import DetectRow
    from clpd.jobs.runner import run_job
    from clpd.redaction.compatibility import list_accepted_labels

    settings = load_model_settings(arguments)
    model = None if arguments.url else load_driver_model(settings, flags)
    directories = [directory for directory in (arguments.draw, arguments.crops) if directory]
    inputs = list_inputs(arguments.paths, flags, ["image"], directories)
    for directory in directories:
        directory.mkdir(parents=True, exist_ok=True)
    if directories:
        assign_output_names(inputs, lambda file: file.relative_path.with_suffix(".jpg"))
    if_exists: IfExists = "verify" if flags.output or flags.ray else "fail"
    job = DetectJob(options, arguments.draw, arguments.crops, if_exists, arguments.metadata)

    def open_executor(file_count: int) -> AbstractContextManager[Executor]:
        if model:
            return open_job_executor(job, model, settings, flags, inputs, directories, file_count)
        return open_service_executor(arguments.url, job)

    print_row = CsvPrinter(arguments.metadata).print_row if arguments.csv else print_json

    def report_row(file: InputFile, row: Row) -> None:
        report_problems(row)
        if not flags.output:
            print_row(row)

    description = options.model_dump_json(exclude_defaults=True) + "".join(
        f" --{name}" for name in ("metadata", "draw", "crops") if vars(arguments)[name]
    )
    labels = list_accepted_labels(model.manifest) if model else ["a service"]
    fingerprints = [f"{label} {description}" for label in labels]
    result_file = ResultFile(flags.output, fingerprints, DetectRow) if flags.output else None
    return int(run_job(inputs, open_executor, result_file, report_row) > 0)
