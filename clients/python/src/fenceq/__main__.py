"""The command `python -m fenceq migrate`."""

import argparse
import os
import sys

import psycopg

from . import Error, migrate


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fenceq", description="Installs or upgrades fenceq's schema.")
    parser.add_argument("command", choices=["migrate"])
    parser.add_argument("--database-url", help="the default is DATABASE_URL, or else the PG* variables")
    url = parser.parse_args().database_url or os.environ.get("DATABASE_URL", "")
    try:
        applied = migrate(url)
    except (Error, psycopg.Error) as error:
        sys.exit(f"fenceq: {error}")
    print(f"migrated to version {applied[-1]}" if applied else "the schema is up to date")


if __name__ == "__main__":
    main()
