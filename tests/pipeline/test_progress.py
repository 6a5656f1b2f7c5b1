import io
import logging

from rich.console import Console

from nodelore.pipeline import progress


def test_progress_is_logged_periodically_without_a_terminal(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    now = 0
    monkeypatch.setattr(progress, "monotonic", lambda: now)
    with progress.track_progress("Training", 5000) as advance:
        for _ in range(5):
            now += 12
            advance(1000, note="going well")
    assert caplog.messages == ["Training: 2,000 of 5,000, going well", "Training: 4,000 of 5,000, going well"]


def test_terminal_shows_bar_with_eta_and_logs_nothing(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(progress, "_LOG_INTERVAL_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "console", Console(file=(output := io.StringIO()), force_terminal=True))
    with progress.track_progress("Encoding", 4, show_eta=True) as advance:
        advance(2)
    assert "2/4" in output.getvalue() and "left" in output.getvalue()
    assert caplog.messages == []
