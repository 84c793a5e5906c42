"""The long-running Kafka service."""
