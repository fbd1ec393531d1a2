"""DINOv2 and ResNet with their published weights, and fetching those."""
