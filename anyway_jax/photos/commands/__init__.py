"""What `fit`, `predict` and `score` do and print. `label` is in `app`."""
