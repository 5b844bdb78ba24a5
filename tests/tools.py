"""Programs that tests need, from this machine if it has them and else unpacked from Debian."""

import os
import shutil

from tardis_condor.sandbox import debian


def program(name, package, path=None):
    """The program's path, and the environment to run it in."""
    if installed := shutil.which(name):
        return installed, dict(os.environ)
    prefix = debian.cached(package, lambda folder: debian.unpack([package], folder))
    libraries = debian.library_folder(prefix)
    search_path = ":".join(map(str, [libraries, libraries / "pulseaudio", libraries / "systemd"]))
    return str(prefix / (path or f"usr/bin/{name}")), os.environ | {"LD_LIBRARY_PATH": search_path}
