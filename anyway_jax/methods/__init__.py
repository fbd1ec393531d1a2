"""One file per method, and the parts that they share."""
