"""Keeps Ray on loopback, and away from cloud metadata addresses.

A new Ray head asks those addresses which provider it runs on, even with usage statistics off,
unless `~/ray_bootstrap_config.yaml` exists. So Ray gets a scratch home that holds such a file, and
a network namespace in which nothing but loopback exists.

`python -m benchmarks.ray_guard MODULE ARGUMENTS...` runs a module so guarded. Where no namespace
can be made, it runs as it is, and whatever would start Ray refuses or is skipped.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.errors import BenchmarkError

_BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
_SWITCHES = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_WITH_LOOPBACK_UP = ["sh", "-c", 'ip link set lo up && exec "$@"', "ray-guard"]
_SIOCGIFFLAGS, _IFF_UP = 0x8913, 0x1


def environment(home: Path) -> dict[str, str]:
    """Prepare the scratch folder `home`, and return the variables that Ray must run with."""
    (home / _BOOTSTRAP_FILE).write_text("provider: {type: local}\n")
    return {"HOME": str(home), "RAY_TMPDIR": str(home), **_SWITCHES}


def namespace_prefix() -> list[str]:
    """Return the words that, put before a command, run it with loopback as its only network."""
    # Without root's privileges, a network namespace can be made only inside a user namespace.
    for flags in (["--net"], ["--user", "--map-root-user", "--net"]):
        prefix = ["unshare", *flags, *_WITH_LOOPBACK_UP]
        try:
            subprocess.run([*prefix, "true"], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            continue
        return prefix
    raise BenchmarkError(
        "Ray runs only in a loopback-only network namespace, and none can be made here: that takes "
        "Linux, the commands `unshare` and `ip`, and either root or user namespaces."
    )


def is_isolated() -> bool:
    """Whether this process is guarded, however it was started."""
    return (
        sys.platform == "linux"
        and (Path.home() / _BOOTSTRAP_FILE).exists()
        and all(os.environ.get(name) == value for name, value in _SWITCHES.items())
        and interfaces_up() == ["lo"]
    )


def require_isolation() -> None:
    if not is_isolated():
        raise BenchmarkError(
            "Refusing to start Ray unguarded: use `python -m benchmarks.ray_guard MODULE`."
        )


def interfaces_up() -> list[str]:
    """Name the interfaces that are up. A new namespace may also list tunnels, which are down."""

    names = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for _, name in socket.if_nameindex():
            reply = fcntl.ioctl(handle, _SIOCGIFFLAGS, struct.pack("40s", name.encode()))
            if struct.unpack_from("H", reply, 16)[0] & _IFF_UP:
                names.append(name)
    return names


def main(arguments: list[str]) -> int:
    command = [sys.executable, "-m", *arguments]
    try:
        command = [*namespace_prefix(), *command]
    except BenchmarkError as obstacle:
        print(obstacle, file=sys.stderr)
        return subprocess.call(command)
    # A short name, since Ray's sockets lie below it and their paths have a limit.
    with tempfile.TemporaryDirectory(prefix="", ignore_cleanup_errors=True) as home:
        return subprocess.call(command, env=os.environ | environment(Path(home)))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
