"""Loading labeled recordings and cutting them into windows."""
