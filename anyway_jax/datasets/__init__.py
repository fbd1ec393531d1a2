"""From files to arrays grouped by class."""
