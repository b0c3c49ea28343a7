"""The order in which a session's messages may come: `initialize`, the work, `shutdown`, `exit`."""

import json
from typing import Any

from lsprotocol import types
from pygls.protocol import LanguageServerProtocol


class Lifecycle(LanguageServerProtocol):
    """pygls's protocol, which refuses a request that comes out of turn and drops a notification."""

    is_initialized = False
    is_shut_down = False

    def handle_message(self, message: Any) -> None:
        method = getattr(message, "method", None)
        if error := self._out_of_turn(method):
            if hasattr(message, "id"):
                self._refuse(message.id, *error)
            return
        self.is_initialized |= method == types.INITIALIZE
        self.is_shut_down |= method == types.SHUTDOWN
        super().handle_message(message)

    def _out_of_turn(self, method: str | None) -> tuple[int, str] | None:
        """The code and the text of the error, if this method can't be called now."""
        if method in (None, types.EXIT):
            return None
        if self.is_shut_down:
            return types.ErrorCodes.InvalidRequest, "the server is shut down"
        if method == types.INITIALIZE and self.is_initialized:
            return types.ErrorCodes.InvalidRequest, "the server is already initialized"
        if method != types.INITIALIZE and not self.is_initialized:
            return types.ErrorCodes.ServerNotInitialized, "`initialize` must come first"
        return None

    def _refuse(self, request: int | str, code: int, text: str) -> None:
        # pygls has no public way to answer a request that it hasn't dispatched.
        reply = {"jsonrpc": "2.0", "id": request, "error": {"code": int(code), "message": text}}
        body = json.dumps(reply).encode()
        assert self.writer
        self.writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
