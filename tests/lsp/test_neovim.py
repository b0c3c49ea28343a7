"""The server in a real editor."""

import os
import shutil
import subprocess
import sys

import pytest

# Debian's Neovim is older than the lines in the manual, so this starts the client by hand.
SESSION = """
local id = vim.lsp.start_client({ cmd = { os.getenv("PYTHON"), "-m", "archspec", "lsp" } })
vim.lsp.buf_attach_client(0, id)
local function wait_for(count)
  assert(vim.wait(60000, function() return #vim.diagnostic.get(0) == count end))
end
wait_for(1)
local found = vim.diagnostic.get(0)[1]
vim.api.nvim_win_set_cursor(0, { found.lnum + 1, found.col })
vim.ui.select = function(actions, _, choose) choose(actions[1]) end
vim.lsp.buf.code_action()
wait_for(0)
vim.cmd("write")
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvim"), reason="Neovim isn't on PATH")
def test_neovim_shows_an_error_and_applies_its_fix(tmp_path):
    text = '{description: "😀 é", input: [4], layers: [rleu]}\n'
    (tmp_path / "spec.yaml").write_text(text, "utf-8")
    (tmp_path / "session.lua").write_text(SESSION)
    folders = {f"XDG_{name}_HOME": str(tmp_path) for name in ("CACHE", "STATE", "DATA")}
    done = subprocess.run(
        ["nvim", "--headless", "--clean", "spec.yaml", "+luafile session.lua", "+qall!"],
        cwd=tmp_path,
        env=os.environ | folders | {"PYTHON": sys.executable},
        capture_output=True,
        timeout=180,
    )
    assert (tmp_path / "spec.yaml").read_text("utf-8") == text.replace("rleu", "relu"), done.stderr
