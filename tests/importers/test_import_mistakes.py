"""A module that is wrong in itself is told its layer, its line and the right number."""

import json
import re

import pytest
import torch
from import_cases import Net
from support import cli
from torch import nn
from torch.nn import functional as F

import archspec

SHAPE = [3, 8, 8]


def behind_conv(function, **parts):
    """`function` gets 4×6×6."""
    return Net(lambda m, x: function(m, m.conv(x)), conv=nn.Conv2d(3, 4, 3), **parts)


def flat(reshape, features=144):
    return behind_conv(lambda m, x: m.fc(reshape(x).relu()), fc=nn.Linear(features, 2))


def then(layer):
    return behind_conv(lambda m, x: m.next(x), next=layer)


MISTAKES = {
    "fc: it takes 100 features but gets 144, flattened from 4×6×6": flat(nn.Flatten(), 100),
    "fc: .* gets 4×6×6; put `flatten": flat(lambda x: x),
    "`view` changes the batch: it makes 8×36 .* 144 values": flat(lambda x: x.view(-1, 36), 36),
    "`reshape` changes the batch: it makes 3×96": flat(lambda x: x.reshape(-1, 96), 96),
    "`view` changes the batch: it makes 1×288": flat(lambda x: x.view(1, -1)),
    "`flatten` changes the batch: it makes 288 ": flat(torch.flatten),
    r"`view` can't make \[-1, 100\] .* 144 values": flat(lambda x: x.view(-1, 100), 100),
    "next: it takes 6 channels but gets 4; make its `in_channels` 4": then(
        nn.Conv2d(6, 6, 1, groups=2)
    ),
    "next: it takes 5 channels but gets 4": then(nn.ConvTranspose2d(5, 4, 1)),
    "next: its kernel of 7×7 is larger than its input, 4×6×6": then(nn.Conv2d(4, 4, 7)),
    "next: .* make its `num_features` 4": then(nn.BatchNorm2d(8)),
    "next: .* make its `num_channels` 4": then(nn.GroupNorm(2, 8)),
    r"next: .* make its `normalized_shape` \[6\]": then(nn.LayerNorm(5)),
    "next: it acts on the last axis, but 4×6×6 has its channels first": then(nn.LayerNorm(4)),
    "next: .*Expected 5, got 36": behind_conv(
        lambda m, x: m.next(x.flatten(2))[0], next=nn.GRU(5, 2)
    ),
    "`add` gets 4×6×6 and 4×3×3, .* height: 6 against 3": behind_conv(
        lambda _, x: x + F.max_pool2d(x, 2)
    ),
    "`cat` .* width: 6 against 5": behind_conv(lambda _, x: torch.cat([x, x[:, 1:, :, 1:]], 1)),
    "needs 6 rows, not 5": behind_conv(lambda m, x: x @ m.matrix, matrix=torch.ones(5, 2)),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_wrong_size_is_explained_at_its_line(words):
    with pytest.raises(archspec.SpecError) as caught:
        archspec.load(MISTAKES[words], input=SHAPE)
    (error,) = caught.value.diagnostics
    assert re.search(words, error.message)
    assert error.code == "shape-mismatch"
    assert error.file.endswith("test_import_mistakes.py")


def test_a_mistake_behind_an_embedding_is_not_blamed_on_the_inputs_type():
    source = nn.Sequential(nn.Embedding(9, 4), nn.Flatten(), nn.Linear(21, 2))
    with pytest.raises(archspec.SpecError, match="2: it takes 21 features but gets 20"):
        archspec.load(source, input=[5])


def test_any_other_error_has_its_layer_and_line():
    source = nn.Sequential(nn.ReLU(), Net(lambda m, x: m.missing(x)))
    with pytest.raises(archspec.ArchspecError, match=r"in `1` \(.*mistakes.py:\d+\): .*missing"):
        archspec.load(source, input=SHAPE)


NET = """from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(100, 2)

    def forward(self, x):
        return 2 * self.fc(x.flatten(1))
"""


def test_check_points_into_the_python_file(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    result = cli("check", "net:Model", "--input", "3x8x8", "--json", cwd=tmp_path)
    (error,) = json.loads(result.stdout)["diagnostics"]
    assert (error["layer"], error["file"], error["line"], error["column"]) == (
        "fc",
        "net.py",
        9,
        20,
    )
    assert "`in_features` 192" in error["message"]
    assert [note["line"] for note in error["notes"]] == [6]
