import os

import pytest

pytest.register_assert_rewrite("support")
# Each worker has one core; more threads would only fight over it.
os.environ.setdefault("OMP_NUM_THREADS", "1")
