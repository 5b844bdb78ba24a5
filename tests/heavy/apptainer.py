"""One container job, for real."""

import shutil

from tardis_condor.jobs import JobSet, JobSpec, Schedd
from tardis_condor.sandbox import Pool, debian


async def test_container_job(sandbox):
    apptainer = shutil.which("apptainer")
    assert apptainer, "put apptainer on PATH"
    image, data = sandbox.path / "image", sandbox.path / "data"
    debian.run(
        "mmdebstrap", "--variant=essential", "trixie", sandbox.path / "root", debian.mirror()
    )
    debian.run(apptainer, "build", "--sandbox", image, sandbox.path / "root")
    (image / "marker").write_text("inside\n")
    (image / "bound").mkdir()
    (data / "sub").mkdir(parents=True)
    (data / "sub/file").write_text("bound\n")
    pool = Pool(sandbox, knobs={"SINGULARITY": apptainer}).start()
    pool.start_drone("worker")
    jobs = JobSet(Schedd(pool.executor()), sandbox.path / "set")
    spec = JobSpec(
        ["cat", "/marker", "/bound/sub/file"],
        container_image=str(image),
        bind_paths=[f"{data}:/bound", f"{data}/sub:/bound/sub", f"{data}:/bound"],
        directory=str(data),
        stdout="out",
        stderr="err",
        max_starts=2,
    )
    await jobs.submit({"a": spec})
    status = (await jobs.wait())["a"]
    assert (status.exit_code, (data / "out").read_text()) == (0, "inside\nbound\n"), (
        status,
        (data / "err").read_text(),
    )
