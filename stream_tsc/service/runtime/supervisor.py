"""Implements `--workers N`: N child processes, each an independent member of the consumer group."""

import logging
import multiprocessing
import os
import signal
import sys
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from threading import Thread
from time import sleep

import msgspec

from stream_tsc.config.settings import ServiceSettings
from stream_tsc.errors import StreamTscError
from stream_tsc.service.observability.json_logging import log_to_stderr
from stream_tsc.service.runtime.memory_limit import get_memory_limit_mib
from stream_tsc.service.runtime.signals import SignalHandler

log = logging.getLogger(__name__)

EXIT_POLL_INTERVAL_SECONDS = 0.25
RESTART_DELAY_SECONDS = 1


def supervise_workers(settings: ServiceSettings, signals: SignalHandler) -> None:
    """Run `settings.workers` processes until `signals` requests a stop.

    A process killed by a signal is restarted. An error exit would recur, so it stops all processes.
    """
    workers = [_start_worker(settings, index) for index in range(settings.workers)]

    def reload_models() -> None:
        for worker in workers:
            if worker.pid and worker.is_alive():
                os.kill(worker.pid, signal.SIGHUP)

    signals.on_reload = reload_models
    try:
        while not signals.is_stopping():
            wait([worker.sentinel for worker in workers], EXIT_POLL_INTERVAL_SECONDS)
            for index, worker in enumerate(workers):
                if worker.is_alive() or signals.is_stopping():
                    continue
                if worker.exitcode and worker.exitcode > 0:
                    raise StreamTscError(
                        f"worker {index} exited with code {worker.exitcode}; stopping all workers"
                    )
                log.warning("worker %d exited with code %s; restarting it", index, worker.exitcode)
                sleep(RESTART_DELAY_SECONDS)
                workers[index] = _start_worker(settings, index)
    finally:
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()


def _start_worker(settings: ServiceSettings, index: int) -> BaseProcess:
    port = settings.metrics_port and settings.metrics_port + index
    memory_mib = settings.max_memory_mib or max(get_memory_limit_mib() // settings.workers, 1)
    worker_settings = msgspec.structs.replace(
        settings, workers=1, metrics_port=port, max_memory_mib=memory_mib
    )
    worker = multiprocessing.get_context("spawn").Process(
        target=_run_worker, args=(worker_settings,)
    )
    worker.start()
    return worker


def _run_worker(settings: ServiceSettings) -> None:
    signals = SignalHandler()
    # Leave the process group, or a signal sent to it would arrive again from the supervisor.
    os.setpgid(0, 0)
    Thread(target=_stop_when_orphaned, daemon=True).start()
    log_to_stderr(settings.name)

    from stream_tsc.service.runtime.server import run_server

    try:
        run_server(settings, signals)
    except (StreamTscError, OSError) as error:
        log.error("%s", error)
        sys.exit(1)


def _stop_when_orphaned() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        signal.raise_signal(signal.SIGTERM)
