# `pykern/__init__.py` gives the module this second name, which a type checker cannot see.
from pykern.language.tile import *  # noqa: F403
