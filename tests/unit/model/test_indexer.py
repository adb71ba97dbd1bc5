"""An Indexer that has seen earlier lists answers as a new one does."""

import random

from dra_driver.model.common.indexer import Indexer


def remainders(each, divisor):
    return {each[0] % divisor, each[0] % 2}


def test_earlier_lists_make_no_difference():
    chance = random.Random(1)
    indexer = Indexer()
    objects = []
    for _ in range(300):
        objects = [each for each in objects if chance.random() < 0.8]
        objects += [[chance.randrange(20)] for _ in range(chance.randrange(4))]
        divisor = chance.choice([5] * 9 + [7])
        kept, fresh = (each.grouped(objects, remainders, divisor) for each in (indexer, Indexer()))
        assert {key: sorted(it) for key, it in kept.items()} == {key: sorted(it) for key, it in fresh.items()}
