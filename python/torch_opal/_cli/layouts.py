"""`opal layouts`."""

import typer

app = typer.Typer(no_args_is_help=True, help="Draw layouts, and search for a model's best ones.")
