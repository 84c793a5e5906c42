"""The ROCKET family: random convolutional kernels with a linear head."""
