import pytest

from tercet.cli.main import main


@pytest.fixture
def run_command(capfd):
    """A function that runs `tercet` in this process and returns its standard output."""

    def run_and_capture(*arguments):
        capfd.readouterr()
        main([str(argument) for argument in arguments])
        return capfd.readouterr().out

    return run_and_capture
