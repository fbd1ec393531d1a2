"""From images to cached embeddings."""
