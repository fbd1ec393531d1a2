"""Vision transformers and ResNets with their published weights, and fetching those."""
