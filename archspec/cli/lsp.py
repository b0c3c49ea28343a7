"""`archspec lsp`."""

from typing import Annotated

import typer

from archspec.support.extras import require


def lsp(
    # Many editors pass this to every server.
    stdio: Annotated[bool, typer.Option("--stdio", hidden=True)] = True,
) -> None:
    """Serve an editor: shapes beside each layer, errors as you type, fixes and completion.

    Example: archspec lsp (your editor runs this, and talks to it on standard input and output)
    """
    require("pygls", "editor")
    from archspec.lsp.server import serve

    raise typer.Exit(serve())
