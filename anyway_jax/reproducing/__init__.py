"""The tables and figures of both papers, from the runs that they need to the page."""
