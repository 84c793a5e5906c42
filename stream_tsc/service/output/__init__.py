"""Publishing and transactions."""
