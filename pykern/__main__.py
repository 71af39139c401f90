"""`python -m pykern` is the `pykern` command."""

from pykern.cli import main

raise SystemExit(main())
