"""The labelling page: what it shows, what its answers change, and the server between them."""
