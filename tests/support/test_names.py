import random
from itertools import count

from archspec.support.names import UniqueNames


def test_numbers_start_at_one_and_stay_apart_from_a_stems_digits():
    names = UniqueNames(["conv2"])
    given = [names.numbered(stem) for stem in ("conv", "conv", "relu6", "relu6")]
    assert given == ["conv1", "conv3", "relu6_1", "relu6_2"]


def test_the_first_free_candidate_is_taken_and_then_the_last_is_numbered():
    names = UniqueNames()
    given = [names.unique("bn1", "conv1_bn") for _ in range(3)]
    assert given == ["bn1", "conv1_bn", "conv1_bn2"]


def test_a_reserved_name_is_not_given_out_but_can_be_added():
    names = UniqueNames(reserved={"x", "x2"})
    assert names.unique("x") == "x3"
    assert "x" not in names
    names.add("x")
    assert set(names) == {"x", "x3"}


def test_file_names_clash_whatever_their_case():
    names = UniqueNames(ignore_case=True)
    given = [names.unique(stem, separator="-", suffix=".png") for stem in ("Cat", "cat", "CAT")]
    assert given == ["Cat.png", "cat-2.png", "CAT-3.png"]


def test_a_number_is_always_the_lowest_that_is_free():
    rng, names, taken = random.Random(0), UniqueNames(), set()
    for _ in range(500):
        stem, start = rng.choice(["a", "a1", "b"]), rng.choice([1, 2])
        candidates = (f"{stem}{number}" for number in count(start))
        name = next(each for each in candidates if each not in taken)
        assert names.next_numbered(stem, separator="", start=start) == name
        if rng.random() < 0.5:
            assert names.numbered(stem, separator="", start=start) == name
        else:
            name = f"{stem}{rng.randrange(200)}"
            names.add(name)
        taken.add(name)


def test_the_work_is_linear_in_the_number_of_names():
    tried = []

    class Counting(UniqueNames):
        def is_free(self, name):
            tried.append(name)
            return super().is_free(name)

    names = Counting()
    for _ in range(1000):
        names.unique("conv")
    assert 1000 <= len(tried) <= 3000
