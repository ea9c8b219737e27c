"""`python -m ivralo.ui` is the `ivralo` command, for where the script is not on the PATH."""

from ivralo.ui.cli import main

main()
