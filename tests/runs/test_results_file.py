from anyway_jax.runs import results


def test_a_repeated_test_moves_its_earlier_result_aside(tmp_path):
    path = tmp_path / "results.json"
    first, other, again = (
        {"weights": "w", "request": request, "accuracy": accuracy}
        for request, accuracy in (("a", 0.5), ("b", 0.7), ("a", 0.51))
    )
    for row in (first, other, again, again):
        results.add_to_run(path, [row], "w")
    document = results.read_results(path)
    assert (document["results"], document["earlier"]) == ([other, again], [first])
