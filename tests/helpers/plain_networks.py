"""The bundled specs that have no model in torchvision or timm, as a PyTorch user would write them.

Each registers its weights in the order of its spec, so that they can be copied in turn.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import spectral_norm


def sinusoids(at, width):
    frequencies = torch.exp(-math.log(10000) * torch.arange(0, width, 2) / width)
    angles = at[..., None] * frequencies.to(at.device)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)


def conv_bn(channels, out, kernel=3, stride=1, act=nn.SiLU, padding=None):
    padding = kernel // 2 if padding is None else padding
    return nn.Sequential(
        nn.Conv2d(channels, out, kernel, stride, padding, bias=False),
        nn.BatchNorm2d(out),
        act(),
    )


class MapAttention(nn.Module):
    def __init__(self, channels, heads):
        super().__init__()
        self.attention = nn.MultiheadAttention(channels, heads, batch_first=True)

    def forward(self, x):
        tokens = x.flatten(2).transpose(1, 2)
        tokens, _ = self.attention(tokens, tokens, tokens, need_weights=False)
        return tokens.transpose(1, 2).reshape(x.shape)


class SplitStage(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.down = conv_bn(channels, 2 * channels, stride=2)
        self.deep = nn.Sequential(conv_bn(channels, channels), conv_bn(channels, channels))
        self.mix = conv_bn(3 * channels, 2 * channels, 1)

    def forward(self, x):
        passed, deep = self.down(x).chunk(2, 1)
        return self.mix(torch.cat([passed, deep, deep + self.deep(deep)], 1))


class Context(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.attention = MapAttention(channels, 4)

    def forward(self, x):
        _, channels, height, width = x.shape
        rows = sinusoids(torch.arange(height, device=x.device), channels // 2)
        columns = sinusoids(torch.arange(width, device=x.device), channels // 2)
        rows = rows[:, None].expand(height, width, -1)
        columns = columns[None].expand(height, width, -1)
        placed = x.permute(0, 2, 3, 1) + torch.cat([rows, columns], -1)
        return x + self.attention(self.norm(placed).permute(0, 3, 1, 2))


class Detector(nn.Module):
    def __init__(self, classes=80, width=16):
        super().__init__()
        self.stem = conv_bn(3, width, stride=2)
        self.stages = nn.ModuleList(SplitStage(width * 2**index) for index in range(4))
        self.context = Context(16 * width)
        self.coarsest = conv_bn(16 * width, 4 * width, 1)
        self.top_down = nn.ModuleList(conv_bn(n * width, 4 * width) for n in (12, 8))
        self.heads = nn.ModuleList(
            nn.Sequential(conv_bn(4 * width, 4 * width), nn.Conv2d(4 * width, 4 + classes, 1))
            for _ in range(3)
        )

    def forward(self, x):
        x, features = self.stem(x), []
        for stage in self.stages:
            features.append(x := stage(x))
        pyramid = [self.coarsest(self.context(x))]
        for conv, fine in zip(self.top_down, features[2:0:-1], strict=True):
            coarse = F.interpolate(pyramid[0], fine.shape[2:])
            pyramid.insert(0, conv(torch.cat([coarse, fine], 1)))
        maps = tuple(head(level) for head, level in zip(self.heads, pyramid, strict=True))
        if self.training:
            return maps
        return torch.cat([self.decode(raw, 8 * 2**index) for index, raw in enumerate(maps)], 1)

    @staticmethod
    def decode(raw, stride):
        rows, columns = (torch.arange(size, device=raw.device) + 0.5 for size in raw.shape[2:])
        centres = torch.stack(torch.meshgrid(columns, rows, indexing="xy"))
        before, after = F.softplus(raw[:, :4]).chunk(2, 1)
        boxes = torch.cat([centres - before, centres + after], 1) * stride
        return torch.cat([boxes, raw[:, 4:].sigmoid()], 1).flatten(2).transpose(1, 2)


class Crnn(nn.Module):
    def __init__(self, classes=37, hidden=256):
        super().__init__()
        layers, channels = [], 1
        for out, depth, pool in (64, 1, 2), (128, 1, 2), (256, 2, (2, 1)), (512, 2, (2, 1)):
            for _ in range(depth):
                layers.append(conv_bn(channels, out, act=nn.ReLU))
                channels = out
            layers.append(nn.MaxPool2d(pool))
        self.features = nn.Sequential(*layers)
        self.lstm = nn.LSTM(channels, hidden, 2, batch_first=True, bidirectional=True)
        self.fc = nn.Linear(2 * hidden, classes)

    def forward(self, x):
        steps = self.features(x).mean(2).transpose(1, 2)
        steps, _ = self.lstm(steps)
        return self.fc(steps).log_softmax(-1)


class TimedBlock(nn.Module):
    def __init__(self, channels, out, time, attend):
        super().__init__()
        self.first = nn.Sequential(
            nn.GroupNorm(32, channels),
            nn.SiLU(),
            nn.Conv2d(channels, out, 3, padding=1),
        )
        self.when = nn.Linear(time, out)
        self.second = nn.Sequential(
            nn.GroupNorm(32, out),
            nn.SiLU(),
            nn.Dropout(0.1),
            nn.Conv2d(out, out, 3, padding=1),
        )
        self.shortcut = nn.Identity() if channels == out else nn.Conv2d(channels, out, 1)
        self.attend = None
        if attend:
            self.attend = nn.Sequential(nn.GroupNorm(32, out), MapAttention(out, 4))

    def forward(self, x, time):
        y = self.first(x) + self.when(F.silu(time))[:, :, None, None]
        x = self.second(y) + self.shortcut(x)
        return x if self.attend is None else x + self.attend(x)


class Level(nn.Module):
    def __init__(self, channels, out, time, attend, halve=False):
        super().__init__()
        self.halve = nn.Conv2d(channels, channels, 3, 2, 1) if halve else nn.Identity()
        self.blocks = nn.ModuleList(TimedBlock(n, out, time, attend) for n in (channels, out))

    def forward(self, x, time):
        x = self.halve(x)
        for block in self.blocks:
            x = block(x, time)
        return x


class DiffusionUnet(nn.Module):
    def __init__(self, channels=3, width=64, growth=(1, 2, 2)):
        super().__init__()
        self.width, time = width, 4 * width
        self.time = nn.Sequential(nn.Linear(width, time), nn.SiLU(), nn.Linear(time, time))
        self.stem = nn.Conv2d(channels, width, 3, padding=1)
        widths, current = [width * factor for factor in growth], width
        self.encoder = nn.ModuleList()
        for level, out in enumerate(widths):
            self.encoder.append(Level(current, out, time, level > 0, halve=level > 0))
            current = out
        self.middle = TimedBlock(current, current, time, attend=True)
        self.decoder = nn.ModuleList()
        for level, out in reversed(list(enumerate(widths))):
            self.decoder.append(Level(current + out, out, time, level > 0))
            current = out
        self.head = nn.Sequential(
            nn.GroupNorm(32, current),
            nn.SiLU(),
            nn.Conv2d(current, channels, 3, padding=1),
        )

    def forward(self, image, timestep):
        time = self.time(sinusoids(timestep, self.width))
        x, skips = self.stem(image), []
        for level in self.encoder:
            skips.append(x := level(x, time))
        x = self.middle(x, time)
        for level, skip in zip(self.decoder, reversed(skips), strict=True):
            x = level(torch.cat([F.interpolate(x, skip.shape[2:]), skip], 1), time)
        return self.head(x)


class Vae(nn.Module):
    def __init__(self, channels=3, width=32, latent=8, depth=3):
        super().__init__()
        widths = [width * 2**index for index in range(depth)]
        self.encoder = nn.Sequential()
        for before, after in zip([channels, *widths], widths, strict=False):
            self.encoder.append(conv_bn(before, after, 4, 2, padding=1))
        self.moments = nn.Conv2d(widths[-1], 2 * latent, 1)
        self.decoder = nn.Sequential()
        for before, after in zip([latent, *widths[::-1]], widths[::-1], strict=False):
            self.decoder.append(nn.ConvTranspose2d(before, after, 4, 2, 1, bias=False))
            self.decoder.append(nn.BatchNorm2d(after))
            self.decoder.append(nn.SiLU())
        self.image = nn.Conv2d(width, channels, 3, padding=1)

    def forward(self, x):
        mean, log_variance = self.moments(self.encoder(x)).chunk(2, 1)
        code = mean
        if self.training:
            code = mean + torch.exp(0.5 * log_variance) * torch.randn_like(mean)
        return self.image(self.decoder(code)).sigmoid(), mean, log_variance


def spectral_conv(channels, out, kernel):
    conv = nn.Conv2d(channels, out, kernel, padding=kernel // 2)
    nn.init.xavier_uniform_(conv.weight)
    return spectral_norm(conv)


class CriticBlock(nn.Module):
    def __init__(self, channels, out, halves, first=False):
        super().__init__()
        self.first = first
        self.conv1 = spectral_conv(channels, out, 3)
        self.conv2 = spectral_conv(out, out, 3)
        self.shortcut = spectral_conv(channels, out, 1) if halves else None

    def forward(self, x):
        y = self.conv2(self.conv1(x if self.first else x.relu()).relu())
        if self.shortcut is None:
            return x + y
        return F.avg_pool2d(y, 2) + self.shortcut(F.avg_pool2d(x, 2))


class SnganDiscriminator(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        self.blocks = nn.Sequential(
            CriticBlock(3, width, halves=True, first=True),
            CriticBlock(width, width, halves=True),
            CriticBlock(width, width, halves=False),
            CriticBlock(width, width, halves=False),
        )
        score = nn.Linear(width, 1)
        nn.init.xavier_uniform_(score.weight)
        self.score = spectral_norm(score)

    def forward(self, x):
        return self.score(self.blocks(x).relu().sum((2, 3)))


class RotaryAttention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    @staticmethod
    def rotate(x):
        table = sinusoids(torch.arange(x.shape[2], device=x.device), x.shape[3])
        sin, cos = table[:, 0::2], table[:, 1::2]
        first, second = x.chunk(2, -1)
        return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = self.qkv(x).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        x = F.scaled_dot_product_attention(self.rotate(q), self.rotate(k), v)
        return self.proj(x.transpose(1, 2).reshape(batch, length, width))


class ConvModule(nn.Module):
    def __init__(self, width, kernel):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 2 * width)
        self.depthwise = nn.Conv1d(width, width, kernel, padding="same", groups=width, bias=False)
        self.bn = nn.BatchNorm1d(width)
        self.project = nn.Linear(width, width)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x):
        x = F.glu(self.expand(self.norm(x))).transpose(1, 2)
        x = F.silu(self.bn(self.depthwise(x))).transpose(1, 2)
        return self.dropout(self.project(x))


def feed_forward(width):
    return nn.Sequential(
        nn.LayerNorm(width),
        nn.Linear(width, 4 * width),
        nn.SiLU(),
        nn.Dropout(0.1),
        nn.Linear(4 * width, width),
        nn.Dropout(0.1),
    )


class ConformerBlock(nn.Module):
    def __init__(self, width, heads, kernel):
        super().__init__()
        self.before = feed_forward(width)
        self.attend = nn.Sequential(
            nn.LayerNorm(width),
            RotaryAttention(width, heads),
            nn.Dropout(0.1),
        )
        self.convolve = ConvModule(width, kernel)
        self.after = feed_forward(width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x):
        x = x + 0.5 * self.before(x)
        x = x + self.attend(x)
        x = x + self.convolve(x)
        return self.norm(x + 0.5 * self.after(x))


class Conformer(nn.Module):
    def __init__(self, classes=129, mels=80, width=144, depth=16, heads=4, kernel=31):
        super().__init__()
        self.subsample = nn.Sequential(
            nn.Conv2d(1, width, 3, 2, 1),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, 2, 1),
            nn.ReLU(),
        )
        self.embed = nn.Linear(width * math.ceil(mels / 4), width)
        self.blocks = nn.Sequential(*(ConformerBlock(width, heads, kernel) for _ in range(depth)))
        self.head = nn.Linear(width, classes)

    def forward(self, x):
        steps = self.subsample(x[:, None]).flatten(1, 2).transpose(1, 2)
        return self.head(self.blocks(self.embed(steps))).log_softmax(-1)


PLAIN = {
    "conformer": Conformer,
    "crnn": Crnn,
    "detector": Detector,
    "diffusion_unet": DiffusionUnet,
    "sngan_discriminator": SnganDiscriminator,
    "vae": Vae,
}
