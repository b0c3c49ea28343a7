import os
from functools import cache

import pytest

pytest.register_assert_rewrite("support")
# Each worker has one core; more threads would only fight over it.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")

pytest_plugins = ["model_fixtures"]


@cache
def hub_is_reachable():
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except LocalEntryNotFoundError:
        return False
    return True


def pytest_runtest_setup(item):
    if item.get_closest_marker("hub") and not os.environ.get("CI") and not hub_is_reachable():
        pytest.skip("huggingface.co can't be reached")
