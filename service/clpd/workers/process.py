"""The main process's handle on one worker process."""

import asyncio
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Self

from clpd.errors import ClpdError
from clpd.workers import messages

_START_TIMEOUT = 300
_READ_BUFFER_BYTES = 2**22


class WorkerError(ClpdError):
    """A worker process died during a job, or could not start."""


class WorkerProcess:
    """A new interpreter that runs `clpd.workers.worker`.

    It is not forked, because neither CUDA nor threads survive a fork. It does not use
    `multiprocessing`, which would import the caller's main module again.
    """

    def __init__(
        self,
        process: asyncio.subprocess.Process,
        thread_count: int,
        on_batch: Callable[[int], None],
    ) -> None:
        assert process.stdin
        assert process.stdout
        self._process, self._stdin, self._stdout = process, process.stdin, process.stdout
        self._on_batch = on_batch
        self.pid, self.thread_count = process.pid, thread_count
        self.capacity = self.job_count = self.large_job_count = 0

    @classmethod
    async def start(cls, config: messages.WorkerConfig, on_batch: Callable[[int], None]) -> Self:
        """Return a worker whose model is loaded and warm.

        Args:
            config: What the worker loads.
            on_batch: Called with the size of each batch that the worker's scheduler takes.
        """
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "clpd.workers"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            limit=_READ_BUFFER_BYTES,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # so that Ctrl-C reaches only the main process
        )
        worker, message = cls(process, config.thread_count, on_batch), None
        try:
            worker.send(config)
            with suppress(TimeoutError):
                message = await asyncio.wait_for(worker.receive(), _START_TIMEOUT)
        finally:
            if not isinstance(message, messages.Started):
                exit_code = await worker.stop()
        if isinstance(message, messages.Started):
            worker.capacity = message.capacity
            return worker
        if isinstance(message, messages.StartFailed):
            raise message.error
        raise WorkerError(f"A worker process exited with code {exit_code} while it was starting.")

    def send(self, message: messages.WorkerConfig | messages.MainMessage) -> None:
        """Queue `message` for writing. A dead worker is reported by `receive`, not here."""
        # Unlike `dumps`, `dump` passes a large image on as a chunk of its own, without a copy.
        chunks: list[bytes] = []
        pickle.dump(message, SimpleNamespace(write=chunks.append))
        if not self._stdin.is_closing():
            self._stdin.writelines([pickle.PickleBuffer(chunk).raw() for chunk in chunks])

    async def receive(self) -> messages.WorkerMessage | None:
        """Return the next message, or None once the process has exited."""
        try:
            prefix = await self._stdout.readexactly(messages.LENGTH_PREFIX.size)
            payload = await self._stdout.readexactly(*messages.LENGTH_PREFIX.unpack(prefix))
        except asyncio.IncompleteReadError, ConnectionError:
            return None
        contents: tuple[messages.WorkerMessage, list[int]] = pickle.loads(payload)
        message, batch_sizes = contents
        for batch_size in batch_sizes:
            self._on_batch(batch_size)
        return message

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()

    async def stop(self) -> int:
        """Kill the process if it is running, and return its exit code."""
        self.kill()
        await self._process.communicate()
        return await self._process.wait()
