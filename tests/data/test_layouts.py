"""Data sets, as people arrange them."""

from pathlib import Path

import pytest

import archspec
from archspec.data.examples import DataOptions
from archspec.data.layouts import DataSet

pytestmark = pytest.mark.usefixtures("folder")


def arranged(names, tables=None, path="data", **options):
    for name in names.split():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).touch()
    for name, text in (tables or {}).items():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_text(text)
    return DataSet(Path(path), DataOptions(**options))


def listed(part):
    """Each example as its file's stem, and then its targets or its partner's name."""
    if part is None:
        return None
    return " ".join(
        f"{x.source.stem}={x.partner.name if x.partner else '+'.join(x.cells.values())}"
        for x in part.examples
    )


@pytest.mark.parametrize(
    ("names", "train", "val", "test"),
    [
        ("b/1.jpg a/deep/2.JPEG notes/x.txt .git/3.png __MACOSX/a/4.jpg", "2=a 1=b", None, None),
        ("Train/a/1.jpg Train/b/2.jpg valid/b/3.jpg test/c/4.jpg", "1=a 2=b", "3=b", "4=c"),
        ("train/a/1.jpg train/b/2.jpg test/3.jpg", "1=a 2=b", None, "3="),
        ("a/1.jpg b/2.npy val/a/3.jpg", "1=a 2=b", "3=a", None),
        ("car/1.jpg train/2.jpg train/3.jpg", "1=car 2=train 3=train", None, None),
        ("a/1.jpg b/2.jpg test/a/3.jpg metadata.csv", "1=a 2=b", None, "3=a"),
        (
            "train_set/a/1.jpg train_set/b/2.jpg Val2/b/3.jpg testSet/a/4.jpg",
            "1=a 2=b",
            "3=b",
            "4=a",
        ),
        ("bus_stop/x/1.jpg train_stop/x/2.jpg", "1=bus_stop 2=train_stop", None, None),
        ("a/1.jpg b/2.jpg runs/best.curves.png a/best.curves.png", "1=a 2=b", None, None),
        ("with_mask/1.jpg without_mask/1.jpg", "1=with_mask 1=without_mask", None, None),
        (
            "images/1.jpg images/2.jpg masks/1.png masks/2_mask.png",
            "1=1.png 2=2_mask.png",
            None,
            None,
        ),
        (
            "train/images/1.jpg train/targets/1.png test/images/2.jpg test/targets/2.png",
            "1=1.png",
            None,
            "2=2.png",
        ),
        (
            "images/train/1.jpg images/val/2.jpg masks/train/1.png masks/val/2.png",
            "1=1.png",
            "2=2.png",
            None,
        ),
        ("train_images/1.jpg train_masks/1.png test_images/2.jpg", "1=1.png", None, "2="),
        ("train_images/1.jpg test_images/2.jpg extra/3.jpg", "1=", None, "2="),
        ("cat_images/1.jpg dog_images/2.jpg notes.csv", "1=cat_images 2=dog_images", None, None),
        ("train/1.jpg train_masks/1_mask.gif", "1=1_mask.gif", None, None),
    ],
)
def test_folders(names, train, val, test):
    data = arranged(names)
    assert [listed(data.part(split)) for split in ("train", "val", "test")] == [train, val, test]


@pytest.mark.parametrize(
    ("names", "tables", "train"),
    [
        ("images/0.png images/1.png", {"labels.csv": "file,label\n1.png,a\n0.png,b"}, "1=a 0=b"),
        ("0.png 1.png", {"x.csv": "0.png,a\n1.png,b"}, "0=a 1=b"),
        ("a/0.png b/0.png", {"t.csv": "path,y\nb\\0.png,1\nC:/old/a/0.png,0"}, "0=1 0=0"),
        (
            "train_images/0.png train_images/1.png test_images/0.png",
            {"train.csv": "image_id,label\n0,1\n1,0", "sample_submission.csv": "image_id,label"},
            "0=1 1=0",
        ),
        ("train/x.jpg train/y.jpg test/z.jpg", {"labels.csv": "id,breed\nx,a\ny,b"}, "x=a y=b"),
        (
            "images_1/a.JPG images_2/b.JPG",
            {"meta.csv": ",name,dx\n0,a.jpg,p\n1,b.jpg,q\n2,c.jpg,q"},
            "a=p b=q",
        ),
    ],
)
def test_tables(names, tables, train):
    columns = ["y"] if "t.csv" in tables else ()
    assert listed(arranged(names, tables, columns=columns).part("train")) == train


def test_a_tables_files_come_from_its_own_split():
    tables = {"train.csv": "id,label\n0,a", "test.csv": "id,label\n0,b"}
    data = arranged("train_images/0.png test_images/0.png", tables)
    assert data.part("test").examples[0].name == "test_images/0.png"


@pytest.mark.parametrize(
    ("names", "tables", "words"),
    [
        ("a.png b.png", {"t.csv": "left,right,y\na.png,b.png,1\nb.png,a.png,0"}, "--file-column"),
        ("images/a.png images/a.jpg", {"t.csv": "file,y\na,1"}, "line 2 .* may be"),
        ("a.png", {"t.csv": "file,y\nb.png,dog"}, "no column .* names pictures"),
        ("a.png", {"one.csv": "x", "two.csv": "y"}, "give one of them"),
        ("images/1.png masks/2.png", {}, "same stem"),
        ("1.png labels.xlsx", {}, "save it as CSV"),
    ],
)
def test_what_is_unclear_is_named(names, tables, words):
    with pytest.raises(archspec.ArchspecError, match=words):
        arranged(names, tables).part("train")
