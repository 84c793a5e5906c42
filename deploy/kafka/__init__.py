"""One Apache Kafka node on loopback, for development, tests and benchmarks."""

from deploy.kafka.broker import Broker, find_free_ports
from deploy.kafka.jars import BrokerError, describe_missing_tools

__all__ = ["Broker", "BrokerError", "describe_missing_tools", "find_free_ports"]
