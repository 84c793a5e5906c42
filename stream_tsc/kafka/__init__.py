"""Client-independent Kafka protocols, configuration and authentication."""
