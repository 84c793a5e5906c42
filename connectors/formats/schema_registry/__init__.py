"""The Schema Registry client and Confluent's wire format."""
