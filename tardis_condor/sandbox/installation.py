"""Where this machine's HTCondor daemons are, after unpacking Debian's if it has none."""

import functools
import os
import shutil
from pathlib import Path

from tardis_condor.errors import SandboxError
from tardis_condor.sandbox import debian

_RELEASE = "trixie"


@functools.cache
def release_dir() -> Path:
    """The folder that holds HTCondor's bin, sbin and libexec."""
    if master := shutil.which("condor_master", path=f"{os.environ.get('PATH', '')}:/usr/sbin"):
        return Path(master).resolve().parent.parent
    try:
        return debian.cached(f"htcondor-{_RELEASE}", _unpack) / "usr"
    except SandboxError as error:
        raise SandboxError(
            "install HTCondor with its daemons (package condor, see https://htcondor.org) and put "
            f"condor_master on PATH; unpacking Debian's failed: {error}"
        ) from None


def _unpack(prefix: Path) -> None:
    """Point the programs at the loader and libraries beside them, so any release can run them."""
    debian.unpack(["condor", "patchelf"], prefix, release=_RELEASE, only="condor_|patchelf_|z?lib")
    libraries = debian.library_folder(prefix)
    loader = next(libraries.glob("ld-linux-*.so.*"))
    patchelf = [loader, "--library-path", libraries, prefix / "usr/bin/patchelf"]
    search_path = f"{libraries}:{prefix}/usr/lib:{prefix}/usr/lib/condor"
    for folder in "bin", "sbin", "libexec/condor":
        for program in (prefix / "usr" / folder).glob("*condor*"):
            if program.is_symlink() or not program.is_file():
                continue
            try:
                debian.run(*map(str, patchelf), "--set-interpreter", loader, program)
            except SandboxError:  # a script or a library
                continue
            debian.run(*map(str, patchelf), "--force-rpath", "--set-rpath", search_path, program)
