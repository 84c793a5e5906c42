"""Kafka client and message format adapters, loaded through entry points."""
