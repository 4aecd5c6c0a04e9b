"""Entry point of a worker process. `WorkerProcess.start` runs it."""

from clpd.common.process import tune_process

if __name__ == "__main__":
    tune_process()  # before NumPy and OpenCV load and read their thread counts

    from clpd.workers.worker import run_worker

    run_worker()
