"""Learners that work on embeddings. `metric_learner` puts an encoder in front of one."""
