"""One module for each family of data sets. Each finds a split's classes and decodes nothing."""
