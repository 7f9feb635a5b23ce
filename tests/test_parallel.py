from itertools import count
from threading import Event

import pytest

from topeka.parallel import THREAD_COUNT, map_in_threads


def test_results_keep_the_order_of_the_items():
    second_call_finished = Event()

    def finish_in_reverse(index):
        if index == 0:
            assert second_call_finished.wait(60)
        second_call_finished.set()
        return index

    assert list(map_in_threads(finish_in_reverse, range(2))) == [0, 1]


def test_read_ahead_is_bounded():
    items = count()
    results = map_in_threads(str, items)
    assert next(results) == "0"
    results.close()
    assert next(items) == THREAD_COUNT + 1


def test_exception_stops_mapping_of_infinite_iterator():
    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(lambda number: 1 / number, count()))
