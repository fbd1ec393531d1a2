"""The tuned convolution, block and pooling: the only encoder code that knows the platform."""
