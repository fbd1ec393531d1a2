"""The choices that a user may make instead of leaving them to the evidence."""

import dataclasses
import numbers

from anyway_jax.errors import InputError, require_choice

HEADS = ("centroid", "bande", "linear")
METRICS = ("cosine", "euclidean")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `FewShotClassifier` other than its encoder, checked."""

    head: str = "auto"
    use_unlabelled: bool | str = "auto"
    reject_rate: float = 0.05
    metric: str = "auto"

    def __post_init__(self) -> None:
        require_choice("head", str(self.head), ("auto", *HEADS))
        require_choice("metric", str(self.metric), ("auto", *METRICS))
        if self.use_unlabelled not in ("auto", True, False):
            raise InputError(
                f"use_unlabelled must be 'auto', True or False, but is {self.use_unlabelled!r}."
            )
        if not (isinstance(self.reject_rate, numbers.Real) and 0 <= self.reject_rate < 1):
            raise InputError(
                "The reject rate must be a share from 0 to below 1, such as 0.05 for 5%, "
                f"but is {self.reject_rate!r}."
            )
