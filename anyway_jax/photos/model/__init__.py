"""From embeddings and labels to a sorter, and the file that holds it."""
