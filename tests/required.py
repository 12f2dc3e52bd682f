"""The back ends that LANEWISE_TEST_ARCHS names. `conftest.py` says what they mean."""

import os

REQUIRED = [name for name in os.environ.get("LANEWISE_TEST_ARCHS", "").split(",") if name]
