from concurrent.futures import ThreadPoolExecutor

from gpuwidget.recording.files import create_journal


def test_many_writers_at_once_each_get_a_journal_and_overwrite_nothing(path):
    path.write_text("older")

    def write(number):
        with create_journal(path) as journal:
            journal.write(b"%d" % number)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(write, range(100)))
    assert sorted(file.read_text() for file in path.parent.iterdir()) == sorted(
        ["older", *map(str, range(100))]
    )
