"""The job runner: resumes the result file, executes the remaining files, and shows progress."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

from clpd.jobs.disk_map import DiskMap
from clpd.jobs.executors import Executor
from clpd.jobs.inputs import InputFile, Row, get_file_key
from clpd.jobs.progress import report_progress
from clpd.jobs.results import ResultFile, open_results


def run_job(
    inputs: DiskMap[InputFile],
    open_executor: Callable[[int], AbstractContextManager[Executor]],
    result_file: ResultFile | None,
    on_row: Callable[[InputFile, Row], None],
    is_row_current: Callable[[InputFile], bool] = lambda file: True,
) -> int:
    """Process each input that has no successful row in `result_file`.

    Args:
        open_executor: Called with the number of files to process.
        on_row: Called with each new row, before it is stored.
        is_row_current: Whether the stored row of a file may be kept.

    Returns:
        The number of files that failed.
    """
    finished = DiskMap[bool]()

    def keep_row(row: Row) -> bool:
        key = get_file_key(row["path"])
        if not (file := inputs.get(key)):
            return True  # from an earlier run over other files
        return "error" not in row and is_row_current(file) and finished.add(key, True)

    failure_count = 0
    with ExitStack() as stack:
        write_row = result_file and stack.enter_context(open_results(result_file, keep_row))
        total_count, finished_count = len(inputs), len(finished)
        remaining = (
            file for file in inputs.iter_values() if not finished.get(get_file_key(file.path))
        )
        execute = stack.enter_context(open_executor(total_count - finished_count))
        for file, row in report_progress(execute(remaining), total_count, finished_count):
            failure_count += "error" in row
            on_row(file, row)
            if write_row:
                write_row(row)
    return failure_count
