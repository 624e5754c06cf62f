"""The command line by which bubblewrap confines a shell."""

from __future__ import annotations

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
# The rest of /etc stays out, since root could read passwords and private keys there.
_SETTINGS = (
    *("alternatives", "ld.so.*", "passwd", "group", "nsswitch.conf", "hosts", "resolv.conf"),
    *("localtime", "timezone", "os-release", "services", "protocols", "mime.types", "fonts"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates*", "pki/ca-trust"),
    *("pki/tls/certs", "crypto-policies", "python3*", "java*", "terminfo"),
)
# A prefix may be a home folder, or hold more than Python, so only these parts of it are taken.
_OF_PYTHON = ("bin", "lib", "lib64", "include", "ssl", "pyvenv.cfg")
_HARMLESS = ("PATH", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TERM", "TZ", "VIRTUAL_ENV")
_TEMPORARY_BYTES = 2**30
_APPARMOR_SIGNS = ("setting up uid map: Permission denied", "RTM_NEWADDR: Operation not permitted")
_APPARMOR = (
    ". On Ubuntu 24.04 and later, AppArmor stops bubblewrap. To allow it, put `abi <abi/4.0>, "
    "profile bwrap {} flags=(unconfined) {{ userns, }}` in /etc/apparmor.d/bwrap, and run "
    "`sudo systemctl reload apparmor`"
)


class Sandbox:
    """Raises `OSError` if this system cannot make one, and `ValueError` for a missing path."""

    def __init__(self, workspace: Path, network: bool, read_only: list[Path]) -> None:
        if (program := shutil.which("bwrap")) is None:
            raise OSError("a sandbox needs Linux and bubblewrap; install the package bubblewrap")
        for missing in (each for each in read_only if not each.exists()):
            raise ValueError(f"Shell: read_only has {str(missing)!r}, which does not exist")
        self._start = [program, "--unshare-all", *(["--share-net"] if network else [])]
        self._start += ["--unshare-user", "--die-with-parent", "--cap-drop", "ALL"]
        self._start += ["--proc", "/proc", "--dev", "/dev"]
        # Before version 0.7, bubblewrap cannot limit the size of /tmp.
        if (
            b"--size"
            in subprocess.run([program, "--help"], capture_output=True, check=False).stdout
        ):
            self._start += ["--size", str(_TEMPORARY_BYTES)]
        self._start += ["--tmpfs", "/tmp"]
        mounts = _mounts(workspace, read_only)
        # A mount hides what is below it, so the outer ones go first.
        for path in sorted(mounts, key=lambda each: len(each.parts)):
            self._start += [mounts[path], str(path), str(path)]
        self._start += ["--remount-ro", "/", "--chdir", str(workspace), "/bin/sh", "-c", "--"]
        trial = subprocess.run(self.around("true"), capture_output=True, env={}, check=False)
        if trial.returncode:
            why = trial.stderr.decode(errors="replace").strip()
            remedy = (
                _APPARMOR.format(program) if any(sign in why for sign in _APPARMOR_SIGNS) else ""
            )
            raise OSError(f"this system cannot make a sandbox: {why}{remedy}")

    def around(self, command: str) -> list[str]:
        return [*self._start, command]

    @staticmethod
    def environment() -> dict[str, str]:
        kept = {name: os.environ[name] for name in _HARMLESS if name in os.environ}
        # The host's `python` may be a shim in a folder that the sandbox lacks, as with pyenv.
        path = os.pathsep.join((kept.get("PATH", os.defpath), os.path.dirname(sys.executable)))
        return kept | {"PATH": path, "HOME": "/tmp", "TMPDIR": "/tmp"}


def _mounts(workspace: Path, read_only: list[Path]) -> dict[Path, str]:
    """Each path that the sandbox has, with bubblewrap's option for it.

    The workspace is mounted at its real path. So a path that must be read-only is resolved in the
    same way, or a symlink would leave it writable there. It is also mounted under the name that
    it was given, unless another mount has that name already.
    """
    editable = (e for e in _editable_packages() if not e.resolve().is_relative_to(workspace))
    ours = [*_readable(), *editable]
    inside = [real for each in ours if (real := each.resolve()).is_relative_to(workspace)]
    outside = [each for each in ours if not each.is_relative_to(workspace)]
    mounts = dict.fromkeys([*outside, *inside], "--ro-bind") | {workspace: "--bind"}
    mounts |= {each.resolve(): "--ro-bind" for each in read_only}
    for each in read_only:
        if ".." not in each.parts and not any(map(each.is_relative_to, mounts)):
            mounts[each] = "--ro-bind"
    return mounts


def _readable() -> Iterator[Path]:
    """The system and this Python. They are read-only also where they lie in the workspace."""
    system = [Path(each) for each in _SYSTEM if os.path.exists(each)]
    yield from system
    yield from (each for name in _SETTINGS for each in Path("/etc").glob(name) if each.exists())
    prefixes = {sys.prefix, sys.base_prefix, os.path.realpath(sys.base_prefix)}
    if os.path.islink(sys.executable):  # It may lead there through a link to that prefix.
        prefixes.add(str((Path(sys.executable).parent / os.readlink(sys.executable)).parents[1]))
    for part in (Path(os.path.abspath(prefix), name) for prefix in prefixes for name in _OF_PYTHON):
        if part.exists() and not any(map(part.is_relative_to, system)):
            yield part


def _editable_packages() -> Iterator[Path]:
    """The code of each package that is installed in place, without the rest of its project."""
    for each in importlib.metadata.distributions():
        if (
            not json.loads(each.read_text("direct_url.json") or "{}")
            .get("dir_info", {})
            .get("editable")
        ):
            continue
        for name in (each.read_text("top_level.txt") or each.name.replace("-", "_")).split():
            spec = find_spec(name) if name.isidentifier() else None
            for place in (spec.submodule_search_locations or [spec.origin or ""]) if spec else ():
                if place and (path := Path(place).absolute()).exists():
                    yield path
                    yield from (
                        e.resolve() for e in path.glob("*") if e.is_symlink() and e.is_dir()
                    )
