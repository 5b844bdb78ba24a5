import json
import os
import subprocess
import sys

import pytest

from tardis_condor.sandbox import Pool


@pytest.fixture(scope="module")
def pool(module_sandbox):
    pool = Pool(module_sandbox, knobs={"PERIODIC_EXPR_INTERVAL": 1}).start()
    pool.start_drone("worker", cpus=16, memory=16384)
    return pool


class Command:
    """`tardis-condor batch`, each time in a process of its own."""

    def __init__(self, pool, folder):
        self.folder, self.run = folder, folder / "run"
        self.environment = os.environ | pool.environment

    def start(self, *arguments):
        argv = [sys.executable, "-m", "tardis_condor", "batch", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(argv, cwd=self.folder, env=self.environment, **pipes)

    def __call__(self, *arguments, code=0):
        process = self.start(*arguments)
        output = process.communicate()[0]
        assert process.returncode == code, output
        assert "Traceback" not in output
        return output

    def submit(self, text, *options, code=0):
        (self.folder / "batch.yaml").write_text(text)
        return self("submit", "batch.yaml", "--dir", "run", *options, code=code)

    def status(self):
        return json.loads(self("status", "run", "--json"))

    def states(self):
        return {job["name"]: job["state"] for job in self.status()["jobs"]}


@pytest.fixture
def batch(pool, tmp_path):
    return Command(pool, tmp_path)
