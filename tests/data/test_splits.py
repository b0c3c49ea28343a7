"""Copies, and holding samples out."""

import json
from collections import Counter
from hashlib import sha256

import numpy as np
import pytest
from data_sets import put
from PIL import Image

from archspec.data.copies import fingerprint_of, originals
from archspec.data.decoding import load_picture
from archspec.data.splits import Member, SplitRecord, hold_out

pytestmark = pytest.mark.usefixtures("folder")


def originals_of(paths):
    pictures = [load_picture(path, 3) for path in paths]
    return originals(list(map(fingerprint_of, pictures)), pictures.__getitem__)


@pytest.mark.parametrize("size", [(32, 32), (320, 213)])
def test_a_copy_may_differ_in_its_encoding_or_its_size(size, photos):
    first, second = (Image.open(path).resize(size) for path in photos)
    copies = [put("a.png", first), put("a.bmp", first), put("a.jpg", first, quality=60)]
    for scale, resample in (0.5, Image.LANCZOS), (1.5, Image.BILINEAR), (2, Image.NEAREST):
        resized = first.resize([round(side * scale) for side in size], resample)
        copies.append(put(f"{scale}.png", resized))
    assert originals_of([*copies, put("b.jpg", second)]) == [0] * len(copies) + [len(copies)]


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_pictures_that_differ_in_one_spot_are_no_copies(suffix, photos):
    first = np.asarray(Image.open(photos[0]).resize((200, 160)))
    second = first.copy()
    second[60:68, 60:68] //= 2
    assert np.corrcoef(first.ravel(), second.ravel())[0, 1] > 0.999
    assert originals_of([put(f"a.{suffix}", first), put(f"b.{suffix}", second)]) == [0, 1]


def members_of(labels, groups=None):
    return [
        Member(f"{n}.png", sha256(b"%d" % n).digest(), n, groups[n] if groups else "", frozenset(x))
        for n, x in enumerate(labels)
    ]


def test_each_class_with_two_samples_stands_on_both_sides():
    labels = "a" * 400 + "b" * 20 + "cc" + "d"
    held = hold_out(members_of(labels), SplitRecord(), 0)
    assert Counter(labels[index] for index in held) == {"a": 80, "b": 4, "c": 1}
    assert held != hold_out(members_of(labels), SplitRecord(), 1)


@pytest.mark.parametrize("seed", range(5))
def test_groups_stay_together(seed):
    groups = [f"patient {number // 4}" for number in range(80)]
    held = hold_out(members_of("ab" * 40, groups), SplitRecord(), seed)
    assert list(Counter(groups[index] for index in held).values()) == [4] * 4


def test_a_record_is_small_and_keeps_the_split_whatever_is_added():
    members = members_of("ab" * 600)
    held = hold_out(members[:1000], SplitRecord(), 0)
    trained = set(range(1000)) - held
    record = SplitRecord().extended((members[n] for n in trained), (members[n] for n in held))
    text = json.dumps({"split": record.to_json()})
    assert len(text) < 9 * 1000
    later = hold_out(members, SplitRecord.of_training(json.loads(text)), 7)
    assert held <= later and later.isdisjoint(trained) and len(later) == 240
