"""The cached engine for causal convolutional networks."""
