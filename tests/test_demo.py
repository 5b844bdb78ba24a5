import subprocess
import sys


def test_demo_runs_to_its_end():
    done = subprocess.run(
        [sys.executable, "-m", "tardis_condor", "demo"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "All processes are stopped" in done.stdout
