"""Pictures as people have them, and their preparation."""

import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps, TiffImagePlugin
from torchvision import transforms

from archspec.data.decoding import load_picture
from archspec.data.files import Unreadable, files_under
from archspec.data.pictures import Picture, pixels_of
from archspec.ir.preprocess import Preprocess

pytestmark = pytest.mark.usefixtures("folder")

COLOURS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
GREY = COLOURS[..., 0]


def read(picture, name, channels=3, **options):
    picture.save(name, **options)
    return load_picture(Path(name), channels).levels()


def with_palette(colours):
    """Each pixel has an entry of its own, where `quantize` may merge close colours."""
    height, width, _ = colours.shape
    picture = Image.frombytes("P", (width, height), bytes(range(height * width)))
    picture.putpalette(colours.tobytes())
    return picture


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
        (with_palette(COLOURS), "palette.gif", COLOURS),
        (Image.fromarray(COLOURS).convert("CMYK"), "print.tif", COLOURS),
        (Image.fromarray(COLOURS).convert("RGBA"), "opaque.png", COLOURS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_mode_gives_the_colours_that_a_viewer_shows(picture, name, wanted):
    wanted = np.broadcast_to(np.atleast_3d(wanted), COLOURS.shape)
    np.testing.assert_allclose(read(picture, name), wanted, rtol=1e-6)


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
    picture = load_picture(photos[0], 3).planes[0].crop((0, 0, *size))
    resized = transforms.Resize(resize, transforms.InterpolationMode.BICUBIC)(picture)
    wanted = np.asarray(transforms.CenterCrop(64)(resized), int)
    got = pixels_of(Picture([picture]), Preprocess(resize=resize, crop=64, interpolation="bicubic"))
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


DEEP = np.random.default_rng(0).integers(1, 196, (6, 9, 4), np.uint16)


@pytest.mark.parametrize(
    ("values", "name", "white"),
    [
        (DEEP[..., 0], "a.png", 65535),
        (DEEP[..., 0], "a.tif", 65535),
        (DEEP[..., 0].astype(">u2"), "big-endian.tif", 65535),
        (DEEP[..., 0].astype(np.int32), "a.tif", 65535),
        (np.linspace(-0.01, 1.002, 54, dtype=np.float32).reshape(6, 9), "a.tif", 1),
        (np.linspace(0, 0.003, 54, dtype=np.float32).reshape(6, 9), "a.tif", 1),
        (np.linspace(0, 200.5, 54, dtype=np.float32).reshape(6, 9), "a.tif", 255),
    ],
)
def test_deep_grey_pictures_keep_their_precision_on_a_fixed_scale(values, name, white):
    got = read(Image.fromarray(values), name, 1)[..., 0]
    np.testing.assert_allclose(got / 255, values / white, rtol=1e-5)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize(
    ("name", "options"),
    [("a.png", []), ("lzw.tif", []), ("raw.tif", [cv2.IMWRITE_TIFF_COMPRESSION, 1])],
)
def test_deep_colours_keep_their_precision(name, options, channels):
    values = DEEP[..., :channels] * 331
    cv2.imwrite(name, values[..., [2, 1, 0, 3][:channels]], options)
    np.testing.assert_allclose(load_picture(Path(name), channels).levels() * 257, values, rtol=1e-6)


@pytest.mark.parametrize("white", [1023, 65535])
def test_a_deep_ppm_keeps_its_precision(white):
    values = DEEP[..., :3]
    Path("a.ppm").write_bytes(b"P6 9 6 %d\n" % white + values.astype(">u2").tobytes())
    got = load_picture(Path("a.ppm"), 3).levels()
    np.testing.assert_allclose(got / 255, values / white, rtol=1e-6)


def planar_tiff(values, is_compressed):
    """A 16-bit RGB file with one strip for each colour, which Pillow can't write."""
    strips = [values[..., colour].astype("<u2").tobytes() for colour in range(3)]
    if is_compressed:
        strips = [zlib.compress(strip) for strip in strips]
    lengths = [len(strip) for strip in strips]
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.update({256: values.shape[1], 257: len(values), 258: (16, 16, 16), 262: 2, 277: 3, 284: 2})
    tags[259] = 8 if is_compressed else 1
    tags[273], tags[279] = (0, lengths[0], lengths[0] + lengths[1]), tuple(lengths)
    with Path("planes.tif").open("wb") as file:
        tags.save(file)
        file.write(b"".join(strips))
    return Path("planes.tif")


def test_deep_colours_in_planes_are_read_whole_or_refused():
    values = DEEP[..., :3] * 331
    got = load_picture(planar_tiff(values, is_compressed=False), 3).levels()
    np.testing.assert_allclose(got * 257, values, rtol=1e-6)
    with pytest.raises(Unreadable, match="in compressed planes"):
        load_picture(planar_tiff(values, is_compressed=True), 3)


def test_floats_on_no_certain_scale_are_refused():
    with pytest.raises(Unreadable, match="whether white is 1 or 255"):
        read(Image.fromarray(GREY / np.float32(50)), "a.tif")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("values", [GREY, GREY * np.uint16(257)], ids=["8 bits", "16 bits"])
def test_a_turned_grey_tiff_stays_whole(values, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    wanted = read(Image.fromarray(GREY), "a.png", exif=exif)
    np.testing.assert_array_equal(read(Image.fromarray(values), "a.tif", exif=exif), wanted)


@pytest.mark.parametrize("values", [GREY, GREY * np.uint16(257), GREY / np.float32(255)])
def test_min_is_white_is_heeded_at_every_depth(values):
    Image.fromarray(values).save("a.tif")
    black_is_zero = bytes([6, 1, 3, 0, 1, 0, 0, 0, 1, 0])
    stored = Path("a.tif").read_bytes()
    assert black_is_zero in stored
    Path("a.tif").write_bytes(stored.replace(black_is_zero, black_is_zero[:-2] + b"\0\0"))
    got = load_picture(Path("a.tif"), 1).levels()[..., 0]
    np.testing.assert_allclose(got, 255 - GREY, atol=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["avif", "webp", "jp2", "tif", "png", "gif", "bmp", "jpg"])
def test_damage_anywhere_gives_a_picture_or_a_clear_error(suffix):
    path, refused = Path(f"a.{suffix}"), 0
    Image.fromarray(COLOURS).save(path)
    whole = path.read_bytes()
    for at in range(0, len(whole), len(whole) // 30):
        path.write_bytes(whole[:at] + b"\0" * 8 + whole[at + 12 :])
        try:
            load_picture(path, 3)
        except Unreadable:
            refused += 1
    assert refused


def test_padding_keeps_the_whole_picture_in_its_proportions():
    preprocess = Preprocess(pad=True, fill=(1, 0, 0.2)).at((12, 9))
    got = pixels_of(Picture.of_frame(COLOURS), preprocess)
    np.testing.assert_array_equal(got[3:9], COLOURS)
    assert (got[:3] == (255, 0, 51)).all() and (got[9:] == (255, 0, 51)).all()


@pytest.mark.parametrize("size", [(640, 427), (101, 427), (50, 53)])
def test_padding_after_a_resize_equals_torchvisions(size, photos):
    picture = load_picture(photos[0], 3).planes[0].crop((0, 0, *size))
    wanted = np.asarray(transforms.CenterCrop(64)(transforms.Resize(55)(picture)), int)
    got = pixels_of(Picture([picture]), Preprocess(resize=55, crop=64, pad=True))
    assert np.abs(got - wanted).max() <= 2
