"""Times 10-shot evaluation over all 1,692 Omniglot test classes, embedding and compiling included.

    python benchmarks/many_way.py RUN

RUN is a run of a learner with a head, such as configs/bande.py:omniglot.
"""

import sys
import time

import anyway_jax
from anyway_jax import evaluation
from anyway_jax.tuning import tune_process


def main(run: str) -> None:
    tune_process()
    images = anyway_jax.datasets.load_split("omniglot", "test")
    pool = anyway_jax.make_pool(images.images, images.labels)
    learner, variables = anyway_jax.load(run)
    evaluator = evaluation.make_evaluator(learner, variables, pool)
    seconds = []
    for seed, label in enumerate(
        ("embedding and compiling included", "again, from the embeddings")
    ):
        start = time.perf_counter()
        row = evaluation.all_classes(evaluator, shot=10, queries=10, episodes=5, seed=seed)
        seconds.append(time.perf_counter() - start)
        print(
            f"5 episodes of {row['way']} ways, {label}: {seconds[-1]:.1f} s ({row['accuracy']:.1%})"
        )
    print(f"The first costs {seconds[0] / seconds[1]:.1f} times the second.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
