"""An editor that talks to `archspec lsp` over the real protocol, with no library in between."""

import json
import queue
import subprocess
import sys
import textwrap
import threading
from itertools import count

import pytest

CURSOR = "▮"
ABILITIES = {
    "workspace": {"inlayHint": {"refreshSupport": True}},
    "textDocument": {
        "hover": {"contentFormat": ["markdown", "plaintext"]},
        "completion": {"completionItem": {"documentationFormat": ["markdown"]}},
    },
}


class Editor:
    def __init__(self, abilities=ABILITIES):
        command = [sys.executable, "-m", "archspec", "lsp", "--stdio"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.diagnostics, self.unasked, self.files = {}, [], []
        self.numbers, self._messages = count(1), queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()
        self.watchers = []
        if abilities is not None:
            self.abilities = self.ask("initialize", capabilities=abilities)["capabilities"]
            self.tell("initialized")

    def _listen(self):
        stream = self.process.stdout
        while header := stream.readline():
            if header.startswith(b"Content-Length"):
                length = int(header.split()[1])
            elif not header.strip():
                self._messages.put(json.loads(stream.read(length)))

    def _send(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self.process.stdin.flush()

    def tell(self, method, **params):
        self._send(method=method, **({"params": params} if method != "exit" else {}))

    def reply_to(self, method, **params):
        self._send(id=(number := next(self.numbers)), method=method, params=params or None)
        return self.wait(lambda message: message.get("id") == number and "method" not in message)

    def open(self, path, text):
        return File(self, path, text)

    def ask(self, method, **params):
        reply = self.reply_to(method, **params)
        assert "error" not in reply, reply["error"]
        return reply["result"]

    def wait(self, is_wanted):
        while True:
            message = self._messages.get(timeout=60)
            method, params = message.get("method"), message.get("params")
            assert method != "window/showMessage", params
            if method == "textDocument/publishDiagnostics":
                self.diagnostics[params["uri"]] = params["diagnostics"]
            elif method:
                self.unasked.append(method)
                for each in (params or {}).get("registrations", ()):
                    self.watchers += each["registerOptions"]["watchers"]
                self._send(id=message["id"], result=None)
            if is_wanted(message):
                return message

    def settle(self):
        """Wait until the server has published all that it has to say."""
        uri, version = "untitled:settle", next(self.numbers)
        text = "input: [1]\nlayers: [relu]"
        document = {"uri": uri, "languageId": "yaml", "version": version, "text": text}
        self.tell("textDocument/didOpen", textDocument=document)
        self.wait(lambda message: (message.get("params") or {}).get("version") == version)
        self.ask("textDocument/hover", textDocument={"uri": uri}, position=position_of(""))


class File:
    """An open file. A `▮` in its text is where the cursor stands."""

    def __init__(self, editor, path, text):
        self.editor, self.uri = editor, path.as_uri()
        self._take(text)
        document = {"uri": self.uri, "languageId": "yaml", "version": 0, "text": self.text}
        editor.tell("textDocument/didOpen", textDocument=document)
        editor.files.append(self)

    def _take(self, text):
        text = textwrap.dedent(text).lstrip("\n")
        self.text, self.cursor = text.replace(CURSOR, ""), position_of(text.partition(CURSOR)[0])

    def rewrite(self, text):
        self._take(text)
        self._change({"text": self.text})

    def replace(self, old, new):
        """An edit that is sent as a range."""
        before = self.text[: self.text.index(old)]
        self.text = self.text.replace(old, new, 1)
        range = {"start": position_of(before), "end": position_of(before + old)}
        self._change({"range": range, "text": new})

    def _change(self, change):
        document = {"uri": self.uri, "version": 0}
        self.editor.tell("textDocument/didChange", textDocument=document, contentChanges=[change])

    def close(self):
        self.editor.files.remove(self)
        self.editor.tell("textDocument/didClose", textDocument={"uri": self.uri})

    def ask(self, what, **params):
        params = params or {"position": self.cursor}
        return self.editor.ask(f"textDocument/{what}", textDocument={"uri": self.uri}, **params)

    def diagnostics(self):
        self.editor.settle()
        return self.editor.diagnostics.get(self.uri)

    def hinted(self):
        """The lines as the editor shows them."""
        text, whole = self.text, {"start": position_of(""), "end": position_of(self.text)}
        for hint in reversed(self.ask("inlayHint", range=whole)):
            at = self.offset(hint["position"])
            text = f"{text[:at]} ⟨{hint['label']}⟩{text[at:]}"
        return text.replace("\r", "").split("\n")

    def fixes(self, **context):
        here = {"start": self.cursor, "end": self.cursor}
        return self.ask("codeAction", range=here, context={"diagnostics": [], **context})

    def apply(self, edits):
        text = self.text
        for edit in sorted(edits, key=lambda edit: -self.offset(edit["range"]["start"])):
            start, end = (self.offset(edit["range"][side]) for side in ("start", "end"))
            text = text[:start] + edit["newText"] + text[end:]
        self.rewrite(text)

    def covered(self, range):
        return self.text[self.offset(range["start"]) : self.offset(range["end"])]

    def offset(self, position):
        *before, line = self.text.split("\n")[: position["line"] + 1]
        head = line.encode("utf-16-le")[: 2 * position["character"]].decode("utf-16-le")
        return len("\n".join([*before, head]))


def position_of(before):
    *lines, last = before.split("\n")
    return {"line": len(lines), "character": len(last.encode("utf-16-le", "surrogatepass")) // 2}


@pytest.fixture(scope="session")
def editor():
    editor = Editor()
    yield editor
    editor.ask("shutdown")
    editor.tell("exit")
    assert editor.process.wait(60) == 0


@pytest.fixture
def new_editor():
    """Starts a server of its own for an editor with these abilities, or with None for no start."""
    editors = []

    def start(abilities):
        editors.append(Editor(abilities))
        return editors[-1]

    yield start
    for each in editors:
        each.process.kill()
        each.process.wait()


@pytest.fixture
def opened(editor, tmp_path):
    """Opens text as a file that isn't on the disk."""
    yield lambda text, name="spec.yaml": File(editor, tmp_path / name, text)
    for file in editor.files[:]:
        file.close()
