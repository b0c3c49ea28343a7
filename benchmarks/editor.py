"""From an edit to its diagnostics, over the language server's real protocol."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import archspec
from benchmarks.processes import PEERS, measure
from benchmarks.rows import IN_CPU_TIME, Row, compared, progress

_EDITS = 30


class Client:
    def __init__(self, server: subprocess.Popen[bytes]) -> None:
        assert server.stdin and server.stdout
        self._to, self._from = server.stdin, server.stdout

    def send(self, method: str, number: int | None = None, **params: object) -> None:
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        body = json.dumps(message | ({} if number is None else {"id": number})).encode()
        self._to.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self._to.flush()

    def receive(self) -> Any:
        length = int(self._from.readline().split()[1])
        while self._from.readline().strip():
            pass
        return json.loads(self._from.read(length))

    def diagnostics(self, version: int) -> list[Any]:
        while (params := self.receive().get("params") or {}).get("version") != version:
            pass
        return params["diagnostics"]  # type: ignore[no-any-return]


def lsp(networks: Sequence[str] = ("resnet50",)) -> Iterator[Row]:
    """Every edit changes the number of classes, so that no answer can be remembered."""
    if IN_CPU_TIME:
        progress("  left out: a latency isn't measured in CPU time")
        return
    for name in networks:
        text = archspec.load(name).files[0].read_text("utf-8")
        with TemporaryDirectory() as folder:
            right, wrong = _latencies(Path(folder, "spec.yaml").as_uri(), text)
            peer = median(measure([PEERS, "check", name], folder).seconds for _ in range(3))
        yield compared("Edit to diagnostics", name, right, peer)
        yield compared("Edit to diagnostics", f"{name}, with a mistake", wrong, peer)


def _latencies(uri: str, text: str) -> list[float]:
    command, versions = [sys.executable, "-m", "archspec", "lsp"], count(1)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        client = Client(server)
        client.send("initialize", 0, capabilities={})
        client.receive()
        client.send("initialized")
        opened = {"uri": uri, "languageId": "yaml", "version": 0, "text": text}
        client.send("textDocument/didOpen", textDocument=opened)
        client.diagnostics(0)

        def edit(is_wrong: bool) -> float:
            document = {"uri": uri, "version": (version := next(versions))}
            new = text.replace("classes: 1000", f"classes: {version}")
            changes = [{"text": new.replace("maxpool:", "maxpol:") if is_wrong else new}]
            start = perf_counter()
            client.send("textDocument/didChange", textDocument=document, contentChanges=changes)
            assert bool(client.diagnostics(version)) == is_wrong
            return perf_counter() - start

        medians = [median(edit(is_wrong) for _ in range(_EDITS)) for is_wrong in (False, True)]
        server.terminate()
    return medians
