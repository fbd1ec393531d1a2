"""The files that the commands write for people."""
