"""Tables and plots: of any runs, and those of the two papers with our figures beside theirs."""

from pathlib import Path

RECORDS = Path(__file__).parent / "records"
"""Our own runs of the papers' tables."""
