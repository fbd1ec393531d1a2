"""What the user has said of which photo: the log, its sources, and the file that keeps it."""
