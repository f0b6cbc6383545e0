"""The command line: arguments in, tables out.

A command imports what it needs when it runs, so that `--help` stays quick.
"""

from rollyard.cli.app import main, start

__all__ = ["main", "start"]
