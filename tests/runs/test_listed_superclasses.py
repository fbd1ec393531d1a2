"""Super-classes from a table are part of a run's data only if its episodes use them."""

import pytest

import anyway_jax
from tests import tiny


@pytest.mark.slow
def test_only_a_run_that_uses_them_minds_their_change(tmp_path):
    data = tiny.write_folder(tmp_path / "all", {"train": 6, "val": 6, "test": 6})

    def train(name, parents, **changes):
        rows = [
            f"{path.relative_to(data)},{path.parent.name},{path.parts[-3]},"
            + parents[int(path.parent.name[-1])]
            for path in sorted(data.rglob("*.png"))
        ]
        (data / "labels.csv").write_text("\n".join(["path,CATEGORY,split,SUPER_CATEGORY", *rows]))
        config = tiny.config(data / "labels.csv", train__steps=5, **changes)
        return anyway_jax.train(config, tmp_path / name)

    train("plain", [""] * 6)
    train("plain", "aabbcc")
    train("grouped", "aabbcc", train__subclasses=2)
    with pytest.raises(anyway_jax.InputError, match="The data has changed"):
        train("grouped", "abcabc", train__subclasses=2)
