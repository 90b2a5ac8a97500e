"""`tercet report` starts quickly because it does not import the training stack."""

import subprocess
import sys


def test_report_command_does_not_import_torch(make_run, tmp_path):
    make_run()
    code = (
        "import sys; from tercet.cli.main import main; main(['report', 'runs']); "
        "assert not {'torch', 'tercet.sweeps'} & sys.modules.keys()"
    )
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stderr
