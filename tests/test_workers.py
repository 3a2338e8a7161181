import threading
from contextlib import closing
from queue import SimpleQueue

from eas_neuro.workers import Workers


def test_only_a_lone_item_stays_in_the_caller_and_may_share_the_threads():
    with closing(Workers(3)) as workers:

        def where(item):
            return item, threading.current_thread() is threading.main_thread(), workers.sharing

        assert list(workers.map(where, [])) == []
        assert list(workers.map(where, [7])) == [(7, True, 3)]
        assert list(workers.map(where, range(9))) == [(item, False, 1) for item in range(9)]


def test_each_sharing_thread_has_its_own_number():
    numbers = SimpleQueue()
    with closing(Workers(3)) as workers:
        workers.share(numbers.put)
        assert sorted(numbers.get(timeout=60) for _ in range(3)) == [0, 1, 2]
