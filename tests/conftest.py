import os
import sys
from pathlib import Path

from hypothesis import settings

pytest_plugins = ["pykern.testing"]

os.environ.setdefault("PYKERN_DEBUG", "verify")
# Scripts that tests start import this checkout, wherever they run.
os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")
