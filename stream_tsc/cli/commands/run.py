"""`stream-tsc run`: the Kafka service."""

import os
from typing import Annotated

from typer import Argument, Context

from stream_tsc.cli.options import settings as options
from stream_tsc.config.loader import resolve_settings
from stream_tsc.config.settings import ServiceSettings


@options.add_connection_options
@options.add_setting_options(options.LIMIT_HELP, "Limits")
@options.add_setting_options(options.INTERVAL_HELP, "Intervals and timeouts")
@options.add_setting_options(options.MONITORING_HELP, "Events, alarms and labels")
@options.add_setting_options(options.TIMING_HELP, "Input timing")
@options.add_setting_options(options.SOURCE_HELP | options.SERVICE_HELP)
def run_service(
    context: Context,
    model: Annotated[str | None, Argument(metavar="MODEL", help="Path of the model file.")] = None,
) -> None:
    """Classify a Kafka topic until stopped.

    MODEL, --name, --brokers and --topic are required.
    A flag overrides a STREAM_TSC_* environment variable, which overrides the --config file.
    """
    from stream_tsc.service.runtime.signals import SignalHandler

    signals = SignalHandler()  # installed before the slow imports

    from stream_tsc.service.observability.json_logging import log_to_stderr

    settings = resolve_settings(ServiceSettings, context.params, os.environ)
    log_to_stderr(settings.name)
    if settings.workers > 1:
        from stream_tsc.service.runtime.supervisor import supervise_workers

        supervise_workers(settings, signals)
    else:
        from stream_tsc.service.runtime.server import run_server

        run_server(settings, signals)
