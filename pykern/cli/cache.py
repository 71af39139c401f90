"""Show or clear the cache of compiled kernels and tuning results.

PYKERN_CACHE_DIR sets its folder, and PYKERN_CACHE_MB its size limit in megabytes.
"""

from __future__ import annotations

import argparse

from pykern.compiler import cache


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--clear", action="store_true", help="delete every entry; other files in the folder stay"
    )


def main(arguments: argparse.Namespace) -> None:
    limit = cache.limit()
    if arguments.clear:
        cache.trim(0)
    entries = cache.entries()
    print(f"folder   {cache.folder()}")
    print(f"entries  {len(entries)}")
    print(f"size     {sum(entry.nbytes for entry in entries) / 2**20:.1f} MB of at most {limit >> 20} MB")
