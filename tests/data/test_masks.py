"""What masks mean."""

import numpy as np
import pytest
from data_sets import put
from PIL import Image

import archspec
from archspec.data.masks import decide_meaning, survey

pytestmark = pytest.mark.usefixtures("folder")

RED, GREEN, BLACK, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 0), (255, 255, 255)


def row(*values, dtype=np.uint8):
    return np.array([values], dtype)


def paletted(places, *colours):
    picture = Image.fromarray(row(*places))
    picture.putpalette([part for colour in colours for part in colour])
    return picture


def classes(masks, option=None, suffix="png"):
    paths = [put(f"{number}.{suffix}", mask) for number, mask in enumerate(masks)]
    meaning = decide_meaning(list(map(survey, paths)), option, 0)
    return [meaning.read(path).ravel().tolist() for path in paths]


@pytest.mark.parametrize(
    ("masks", "option", "wanted"),
    [
        ([row(0, 255), row(0, 0)], None, [[0, 1], [0, 0]]),
        ([row(0, 255), row(1, 2)], None, [[0, -1], [1, 2]]),
        ([row(0, 65535, dtype=np.uint16)], None, [[0, 1]]),
        ([row(False, True, dtype=bool)], None, [[0, 1]]),
        ([row(BLACK, WHITE), row(255, 0)], None, [[0, 1], [1, 0]]),
        ([row((2, 2, 2), (1, 1, 1))], None, [[2, 1]]),
        ([row(BLACK, RED), row(GREEN, BLACK)], None, [[0, 2], [1, 0]]),
        ([paletted([0, 2], BLACK, RED, GREEN), paletted([1], BLACK, RED)], None, [[0, 2], [1]]),
        ([paletted([0, 1], BLACK, RED), paletted([0, 1], RED, BLACK)], None, [[0, 1], [1, 0]]),
        ([paletted([0, 1], WHITE, BLACK)], None, [[1, 0]]),
        ([row(0, 128, 255, 7)], "0,128,255", [[0, 1, 2, -1]]),
        ([row(RED, GREEN, BLACK)], "#ff0000,#000000", [[0, -1, 1]]),
        ([row(0, 3, 200, 255)], "binary", [[0, 0, 1, 1]]),
        ([row(0, 3, 200, 255)], "nonzero", [[0, 1, 1, 1]]),
        ([row(0, 90, 255)], "numbers", [[0, 90, -1]]),
    ],
)
def test_one_meaning_holds_for_all_masks(masks, option, wanted):
    assert classes(masks, option) == wanted


@pytest.mark.parametrize(
    ("mask", "suffix"),
    [(row(0, 128, 255), "png"), (row(*range(256)), "png"), (row(0, 255), "jpg"), (row(255), "png")],
)
def test_what_is_unclear_names_the_option(mask, suffix):
    with pytest.raises(archspec.ArchspecError, match="--masks"):
        classes([mask], suffix=suffix)
