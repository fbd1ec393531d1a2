"""Few-shot learning for any way, any shot and any share of labels."""
