import selectors

from gpuwidget.sampling.supervisor.sampler_link import SamplerLink
from tests.helpers import wait_for


def test_a_commands_last_words_have_no_escape_codes():
    said = r"Welcome\n\033]0;title\007\033[1;31mPermission denied\033[0m\r\n\033[?25h\n"
    with selectors.DefaultSelector() as selector:
        link = SamplerLink(["sh", "-c", f"printf '{said}' >&2"], None, selector, lambda *_: None, remote=True)

        def ended():
            for key, _ in selector.select(0):
                key.data()
            return link.reap() is not None

        wait_for(ended)
    assert link.last_words() == "Permission denied"
