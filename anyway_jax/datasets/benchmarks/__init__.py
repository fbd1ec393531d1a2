"""The named data sets. Each reader finds a split's classes, and decodes nothing."""
