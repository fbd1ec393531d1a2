"""The results of a sorting, and the guard against replacing anything else."""
