"""Folders of pictures, as people arrange them."""

import sys
from collections import Counter
from pathlib import Path

import pytest

import archspec
from archspec.training.folders import Example, hold_out, read_folders


def arranged(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return read_folders(root)


@pytest.mark.parametrize(
    ("names", "labels", "training", "held_out"),
    [
        ("b/1.jpg a/deep/2.JPEG notes/x.txt .git/3.png __MACOSX/a/4.jpg", "a b", [0, 1], None),
        ("Train/a/1.jpg Train/b/2.jpg valid/b/3.jpg test/c/4.jpg", "a b", [0, 1], [1]),
        ("train/a/1.jpg train/b/2.jpg test/3.jpg", "a b", [0, 1], None),
        ("a/1.jpg b/2.jpg val/a/3.jpg", "a b", [0, 1], [0]),
        ("car/1.jpg train/2.jpg train/3.jpg", "car train", [0, 1, 1], None),
        ("a/1.jpg b/2.jpg test/a/3.jpg test/b/4.jpg", "a b", [0, 1], None),
        ("train_set/a/1.jpg train_set/b/2.jpg Val2/b/3.jpg test_set/a/4.jpg", "a b", [0, 1], [1]),
        ("bus_stop/x/1.jpg train_stop/x/2.jpg", "bus_stop train_stop", [0, 1], None),
        ("a/1.jpg b/2.jpg runs/best.curves.png a/best.curves.png", "a b", [0, 1], None),
    ],
)
def test_layouts(names, labels, training, held_out, tmp_path):
    folders = arranged(tmp_path, names)
    assert folders.labels == tuple(labels.split())
    assert [example.label for example in folders.training] == training
    assert (folders.held_out and [example.label for example in folders.held_out]) == held_out


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ("1.jpg 2.jpg", "has none"),
        ("a/1.jpg b/2.txt", "only `a`"),
        ("flowers/a/1.jpg flowers/b/2.jpg", "try --data .*flowers$"),
        ("train/1.jpg val/2.jpg", "need to be in class folders"),
        ("train/a/1.jpg train/b/2.jpg val/c/3.jpg", "no pictures to train on"),
    ],
)
def test_layouts_that_name_no_classes_are_refused(names, words, tmp_path):
    with pytest.raises(archspec.ArchspecError, match=words):
        arranged(tmp_path, names)


def test_a_seeded_fifth_of_each_class_is_held_out():
    sizes = {0: 50, 1: 2, 2: 1}
    examples = [Example(Path(f"{c}/{n}"), c) for c, size in sizes.items() for n in range(size)]
    training, held_out = hold_out(examples, 0)
    assert Counter(example.label for example in held_out) == {0: 10, 1: 1}
    assert sorted(training + held_out) == sorted(examples)
    assert hold_out(examples, 0)[1] == held_out != hold_out(examples, 1)[1]


def test_the_specs_own_order_of_the_same_labels_is_kept(tmp_path):
    arranged(tmp_path, "a/1.jpg b/2.jpg")
    assert read_folders(tmp_path, ["b", "a"]).training[0] == Example(tmp_path / "b/2.jpg", 0)
    assert read_folders(tmp_path, ["b", "c"]).labels == ("a", "b")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf_8_becomes_a_label_that_can_be_stored(tmp_path):
    assert arranged(tmp_path, "a/1.jpg r\udcf6t/2.jpg").labels == ("a", r"r\xf6t")
