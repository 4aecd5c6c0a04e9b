"""Starting and stopping the service."""

import asyncio
import gc
import logging
import socket
import sys

import uvicorn

from clpd.errors import OptionError
from clpd.models.model import load_model
from clpd.scheduling.cores import count_usable_cores
from clpd.server.app import create_app
from clpd.server.buffers import MEGABYTE
from clpd.server.connections import HttpProtocol
from clpd.server.logs import configure_logs
from clpd.server.service import Service
from clpd.server.settings import Settings
from clpd.workers.sizing import choose_worker_count, get_memory_limit

# Longer than the idle timeout of nginx and most load balancers, so that they close first.
_KEEP_ALIVE_TIMEOUT = 75
# Unfinished requests are then dropped, within the 60 s that Compose and Kubernetes are given.
_SHUTDOWN_TIMEOUT = 45

logger = logging.getLogger(__name__)


class Server(uvicorn.Server):
    """Opens its port only when the workers are ready. `url` is set once it accepts requests."""

    def __init__(self, service: Service) -> None:
        timeout = service.settings.upload_timeout
        header_timeout = min(timeout, HttpProtocol.header_timeout)
        timeouts = {"header_timeout": header_timeout, "write_timeout": timeout}
        config = uvicorn.Config(
            create_app(service),
            http=type("HttpProtocol", (HttpProtocol,), timeouts),
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=_KEEP_ALIVE_TIMEOUT,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT,
        )
        super().__init__(config)
        self._service = service
        self.url: str | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        service, host = self._service, self._service.settings.host
        try:
            await service.dispatcher.start()
            listener = _create_listener(host, service.settings.port)
            # Before the lifespan, where uvicorn would turn a one-line error into a traceback.
            await service.start()
        except BaseException:
            await service.close()
            raise
        await super().startup([listener])
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        fields = {"url": self.url, "workers": service.worker_count, **service.description}
        logger.info("listening", extra={"fields": fields})

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Stop the cameras concurrently, because an event stream ends only after they have."""
        await asyncio.gather(
            super().shutdown(sockets), asyncio.to_thread(self._service.camera_manager.stop)
        )
        logging.shutdown()  # uvicorn raises the signal again, so no exit handler runs


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise OptionError(
            f"Cannot listen on {host} port {port}: {error.strerror}. See --host, --port."
        ) from None
    # Accepted sockets inherit this. Without it a small response can wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(settings: Settings) -> None:
    """Run the service until SIGINT or SIGTERM."""
    configure_logs(settings.log_level)
    model = load_model(settings.model, settings.device, settings.runtime)
    worker_count = settings.workers or choose_worker_count(
        model,
        settings.threads or count_usable_cores(),
        get_memory_limit() - settings.upload_memory_mb * MEGABYTE,
        settings.work_memory_mb and settings.work_memory_mb * MEGABYTE,
    )
    server = Server(Service(settings.model_copy(update={"workers": worker_count}), model))
    # A full collection would otherwise traverse every imported object, and stall all requests.
    gc.freeze()
    # After each system call, the event loop waits this long for an inference thread's GIL.
    sys.setswitchinterval(0.001)
    server.run()
