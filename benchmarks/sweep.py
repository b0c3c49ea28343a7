"""`archspec sweep` beside running `archspec train` on each variant.

python -m benchmarks.sweep photos/ width=8,12,16,24 act=relu,gelu,tanh
"""

import argparse
import json
import shlex
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.processes import measure
from benchmarks.rows import duration, times


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("vary", nargs="+", metavar="NAME=VALUES")
    parser.add_argument("--spec", type=Path, default=Path(__file__).with_name("seven_convs.yaml"))
    arguments = parser.parse_args()
    common = [str(arguments.spec.resolve()), "--data", str(arguments.data.resolve()), "--json"]
    with TemporaryDirectory() as folder:
        axes = [f"--vary={axis}" for axis in arguments.vary]
        swept = measure(["-m", "archspec", "sweep", *common, *axes], folder)
        study, scores, seconds = json.loads(swept.lines[-1][1]), [], 0.0
        for variant in study["variants"]:
            if variant["status"] != "left out":
                options = [*shlex.split(variant["options"]), "--force"]
                trained = measure(["-m", "archspec", "train", *common, *options], folder)
                scores.append(json.loads(trained.lines[-1][1])["metrics"][study["metric"]])
                seconds += trained.seconds
    print(f"`train` on each of {len(scores)}: {max(scores):.3f} at best, in {duration(seconds)}")
    speed = times(seconds / swept.seconds)
    print(f"`sweep`: {study['best']['score']:.3f}, in {duration(swept.seconds)} ({speed})")


if __name__ == "__main__":
    main()
