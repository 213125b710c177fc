"""What a journal's events add up to."""

from gpuwidget.journal.protocol import Event
from gpuwidget.journal.state import JournalState


def test_the_same_notice_from_many_nodes_is_one_message():
    journal_state = JournalState()
    for number in range(5):
        journal_state.apply(Event(0, f"n{number}", "notice", {"key": "sampler", "message": "Broken."}))
    journal_state.apply(Event(1, "n0", "hello", {}))
    assert journal_state.notices() == ["n1, n2, n3 and 1 more: Broken."]
