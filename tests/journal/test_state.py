"""What a journal's events add up to."""

from gpuwidget.journal.protocol import Event
from gpuwidget.journal.state import JournalState


def test_the_same_notice_from_many_nodes_is_one_message():
    journal_state = JournalState()
    for number in range(5):
        journal_state.apply(Event(0, f"n{number}", "notice", {"key": "nvml", "message": "Broken."}))
    journal_state.apply(Event(1, "n0", "hello", {}))
    assert journal_state.notices() == ["n1, n2, n3 and 1 more: Broken."]


def test_the_notice_of_a_crashing_sampler_outlasts_each_new_start():
    journal_state = JournalState()
    journal_state.apply(Event(0, "n0", "notice", {"key": "sampler", "message": "It crashed."}))
    journal_state.apply(Event(1, "n0", "hello", {}))
    assert journal_state.notices() == ["It crashed."]
    journal_state.apply(Event(2, "n0", "notice", {"key": "sampler", "message": None}))
    assert journal_state.notices() == []
