"""From embeddings and labels to a sorter, and to what is worth asking. It knows no files."""
