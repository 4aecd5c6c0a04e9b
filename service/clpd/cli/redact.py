"""`clpd redact`: copy images and videos with their plates painted over."""

import argparse
from functools import partial

from clpd.cli.flags import Subparsers, add_flags, load_model_settings, parse_flags
from clpd.cli.job_flags import (
    add_job_flags,
    list_inputs,
    load_driver_model,
    open_job_executor,
    parse_job_flags,
    report_problems,
)
from clpd.cli.printing import print_json
from clpd.common.locations import Location, ObjectPath, is_inside, parse_location
from clpd.detection.options import RedactOptions
from clpd.errors import OptionError
from clpd.jobs.inputs import InputFile, Row, assign_output_names, get_file_key
from clpd.models.settings import ModelSettings


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "redact",
        help="Copy images and videos with their plates painted over.",
        epilog="Only plates are redacted: faces stay visible.",
    )
    add_job_flags(parser)
    parser.add_argument(
        "--out",
        type=parse_location,
        required=True,
        metavar="DIR",
        help="The directory for the copies.",
    )
    parser.add_argument(
        "--review",
        type=parse_location,
        metavar="HTML",
        help="Save pages of thumbnails of the copies.",
    )
    parser.add_argument(
        "--keep-metadata",
        action="store_true",
        help="Keep the EXIF and XMP data of images, such as GPS, but never a thumbnail.",
    )
    parser.add_argument(
        "--tracks",
        type=parse_location,
        metavar="DIR",
        help="The directory for each video's editable tracks file. Default: OUT-tracks.",
    )
    add_flags(parser, RedactOptions)
    add_flags(parser, ModelSettings)
    parser.set_defaults(run=run_redact)


def run_redact(arguments: argparse.Namespace) -> int:
    """Return the exit status: 1 if any file failed."""
    options, flags = parse_flags(arguments, RedactOptions), parse_job_flags(arguments)
    output_directory: Location = arguments.out
    tracks_directory = arguments.tracks or parse_location(f"{output_directory.resolve()}-tracks")
    if is_inside(tracks_directory, output_directory):
        raise OptionError("--tracks must be outside --out, which holds only files to publish.")
    if isinstance(arguments.review, ObjectPath):
        raise OptionError(f"--review must be a local file, but is {arguments.review}.")
    from clpd.jobs.journal import Journal, describe_settings
    from clpd.jobs.redact import check_output_directory, predict_output_name
    from clpd.jobs.redact_videos import RedactJob
    from clpd.jobs.results import ResultFile
    from clpd.jobs.review import Review
    from clpd.jobs.rows import RedactRow
    from clpd.jobs.runner import run_job
    from clpd.redaction.compatibility import list_accepted_labels

    review = Review(arguments.review) if arguments.review else None
    settings = load_model_settings(arguments)
    model = load_driver_model(settings, flags)
    excluded = [output_directory, tracks_directory, *([review.asset_directory] if review else [])]
    inputs = list_inputs(arguments.paths, flags, ["image", "video"], excluded)
    check_output_directory(inputs, output_directory)
    directories = [output_directory]
    if any(file.kind == "video" for file in inputs.iter_values()):
        is_bucket = isinstance(output_directory, ObjectPath) and not output_directory.key
        if is_bucket and not arguments.tracks:  # OUT-tracks could be somebody else's bucket
            raise OptionError(f"--out {output_directory} is a whole bucket. Give --tracks too.")
        directories.append(tracks_directory)
    for directory in directories:
        directory.mkdir(parents=True, exist_ok=True)
    job = RedactJob(
        options, output_directory, arguments.keep_metadata, tracks_directory=tracks_directory
    )
    description = describe_settings(options, arguments.keep_metadata)
    journal = Journal(output_directory, model.manifest, description)
    for file in journal.resume_files(inputs.iter_values(), job.get_tracks_path):
        inputs[get_file_key(file.path)] = file
    assign_output_names(inputs, predict_output_name)
    if review:
        for file in inputs.iter_values():
            if file.row:
                review.add_row(file, file.row)

    def report_row(file: InputFile, row: Row) -> None:
        report_problems(row)
        record_output(file, row)
        if review and not file.row:
            review.add_row(file, row)
        if not flags.output:
            print_json(row)

    labels = list_accepted_labels(model.manifest)
    fingerprints = [f"{label} {description} --out {output_directory}" for label in labels]
    result_file = ResultFile(flags.output, fingerprints, RedactRow) if flags.output else None
    open_executor = partial(open_job_executor, job, model, settings, flags, inputs, directories)
    with journal.open_writer() as record_output:
        failure_count = run_job(
            inputs, open_executor, result_file, report_row, lambda file: bool(file.row)
        )
    if review:
        review.write_pages()
    return int(failure_count > 0)
