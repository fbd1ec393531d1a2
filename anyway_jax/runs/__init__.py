"""From a config to objects, run folders and results."""
