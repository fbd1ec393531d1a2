import sys

from anyway_jax import progress


def test_time_left_ignores_a_compilation(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(progress._console, "get_time", lambda: now[0])
    with progress.progress("Training", 100, done=10) as advance:
        for seconds in (60, *[2] * 8):
            now[0] += seconds
            advance(1, "loss 1.0")
    assert capsys.readouterr().err.splitlines() == [
        "Training: 11/100  loss 1.0",
        "Training: 19/100, 0:02:42 left  loss 1.0",
    ]


def test_a_notebook_without_widgets_gets_lines(monkeypatch):
    lines = []
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    monkeypatch.setattr(progress._console, "is_jupyter", True)
    monkeypatch.setattr(progress, "notice", lines.append)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    with progress.progress("Training", 2) as advance:
        advance()
    assert lines == ["Training: 1/2"]


def test_a_notice_cannot_command_the_terminal(capsys):
    progress.notice("Skipped: \x1b[2Ja.jpg\nand more")
    assert capsys.readouterr().err == "Skipped: \\x1b[2Ja.jpg\nand more\n"
