"""What `--help` shows."""

import pytest
from typer.testing import CliRunner

from archspec.cli.app import COMMANDS, make_app


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_an_example_and_no_type_after_flags(command):
    shown = CliRunner().invoke(make_app(), [*command.split(), "--help"])
    assert shown.exit_code == 0
    assert "Example" in shown.output
    assert "bool" not in shown.output.lower()


def test_commands_are_grouped_by_activity():
    shown = CliRunner().invoke(make_app(), ["--help"]).output
    words = "Write and check", " check ", "Train and try", " sweep ", "Shrink and ship", " prune "
    places = [shown.index(word, shown.index(words[0])) for word in words]
    assert places == sorted(places)
