import json
import shutil

import anyway_jax


def test_a_repeated_test_moves_its_earlier_result_aside(tiny_run, tmp_path):
    path = shutil.copytree(tiny_run.workdir, tmp_path / "run") / "results.json"
    [other] = anyway_jax.evaluate(path.parent, {"eval.episodes": 4})
    document = json.loads(path.read_bytes())
    first = document["results"][0]
    first["accuracy"] -= 0.01  # As another program's rounding might have it.
    path.write_text(json.dumps(document))
    for _ in range(2):
        [again] = anyway_jax.evaluate(path.parent)
    document = json.loads(path.read_bytes())
    assert (document["results"], document["earlier"]) == ([other, again], [first])
