"""The rivals of MAML's plain inner step, for `maml(step_rule=...)` and the key `step_rule.name`."""

from anyway_jax.methods.gradient.step_rules import anil, boil, layer_rates, meta_sgd

__all__ = ["anil", "boil", "layer_rates", "meta_sgd"]
