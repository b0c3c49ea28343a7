"""Pictures as people have them, and their preparation."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from torchvision import transforms

from archspec.data.pictures import Unreadable, files_under, load_picture, pixels_of
from archspec.ir.preprocess import Preprocess

pytestmark = pytest.mark.usefixtures("folder")

COLOURS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
GREY = COLOURS[..., 0]


def read(picture, name, channels=3, **options):
    picture.save(name, **options)
    return np.asarray(load_picture(Path(name), channels))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_undone(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    for name in "a.JPG", "a.png", "a.tiff", "a.webp":
        got = read(Image.fromarray(COLOURS), name, exif=exif)
        with Image.open(name) as picture:
            np.testing.assert_array_equal(got, ImageOps.exif_transpose(picture))
        assert got.shape == ((9, 6, 3) if orientation > 4 else (6, 9, 3))


@pytest.mark.parametrize(
    ("picture", "name", "wanted"),
    [
        (Image.fromarray(GREY), "grey.png", GREY),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "deep.png", GREY),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "deep.tif", GREY),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "deep.pgm", GREY),
        (Image.fromarray(GREY / np.float32(255)), "real.tif", GREY),
        (Image.fromarray(GREY > 127), "bits.png", (GREY > 127) * 255),
        (Image.fromarray(COLOURS).quantize(), "palette.gif", COLOURS),
        (Image.fromarray(COLOURS).convert("CMYK"), "print.tif", COLOURS),
        (Image.fromarray(COLOURS).convert("RGBA"), "opaque.png", COLOURS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_mode_gives_the_colours_that_a_viewer_shows(picture, name, wanted):
    wanted = np.broadcast_to(np.atleast_3d(wanted), COLOURS.shape)
    np.testing.assert_array_equal(read(picture, name), wanted)


def test_transparency_is_white_unless_the_network_takes_alpha():
    clear = np.dstack([COLOURS, np.zeros_like(GREY)])
    assert (read(Image.fromarray(clear), "a.png") == 255).all()
    kept = pixels_of(load_picture(Path("a.png"), 4), Preprocess().at((6, 9)))
    np.testing.assert_array_equal(kept, clear)


def test_bad_files_are_named_with_the_cause(photos):
    Path("cut.jpg").write_bytes(photos[0].read_bytes()[:20_000])
    Path("text.png").write_text("hello")
    Image.fromarray(GREY * np.float32(100)).save("vast.tif")
    causes = {"cut.jpg": "truncated", "text.png": "isn't a picture", "vast.tif": "beyond"}
    for name, cause in (causes | {"absent.png": "No such file"}).items():
        with pytest.raises(Unreadable, match=f"`{name}` .*{cause}"):
            load_picture(Path(name), 3)


def test_a_walk_skips_hidden_files_and_survives_a_circle_of_links(folder):
    (folder / "a/.cache").mkdir(parents=True)
    for name in "a/1.png", "a/._1.png", "a/.cache/2.png":
        (folder / name).touch()
    (folder / "a/up").symlink_to(folder)
    assert list(files_under(folder)) == [folder / "a/1.png"]


@pytest.mark.parametrize("size", [(640, 427), (301, 427), (333, 120), (50, 53)])
@pytest.mark.parametrize("resize", [73, (70, 81)])
def test_resizing_and_cropping_equal_torchvisions(size, resize, photos):
    picture = load_picture(photos[0], 3).crop((0, 0, *size))
    resized = transforms.Resize(resize, transforms.InterpolationMode.BICUBIC)(picture)
    wanted = np.asarray(transforms.CenterCrop(64)(resized), int)
    got = pixels_of(picture, Preprocess(resize=resize, crop=64, interpolation="bicubic"))
    assert np.abs(got - wanted).max() <= 2
    assert (got != wanted).mean() < 0.01  # Where a sum lies just between two levels.


@pytest.mark.parametrize(
    ("fields", "size", "keep_whole", "resized"),
    [
        ({"resize": 256, "crop": 224}, (448, 448), False, [512, 1024]),
        ({"resize": 256}, (224, 224), False, [256, 512]),
        ({"resize": 100}, (224, 224), False, [224, 448]),
        ({"resize": (224, 224), "crop": 224}, (112, 56), False, [112, 56]),
        ({}, (30, 90), False, [45, 90]),
        ({}, (30, 90), True, [30, 90]),
    ],
)
def test_sizes_follow_the_input(fields, size, keep_whole, resized):
    cuts = Preprocess(**fields).at(size, keep_whole=keep_whole).cuts((100, 200))
    assert [(cut.resized, cut.size) for cut in cuts] == list(zip(resized, size, strict=True))
