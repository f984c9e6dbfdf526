import io
import sys

import pytest

from netspec.support.progress import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream_class", "delay", "is_shown"),
    [(Terminal, 0, True), (Terminal, 60, False), (io.StringIO, 0, False)],
)
def test_progress_shows_only_on_a_terminal_after_a_while(
    stream_class, delay, is_shown, monkeypatch
):
    stream = stream_class()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    with progress(2, delay=delay) as report:
        report(1, "epoch 1")
    assert ("epoch 1" in stream.getvalue()) == is_shown
