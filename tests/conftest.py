import os

from hypothesis import settings

pytest_plugins = ["pykern.testing"]

os.environ.setdefault("PYKERN_DEBUG", "verify")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")
