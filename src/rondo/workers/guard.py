"""Making sure that processes end when this one is killed."""

import os
import subprocess
from collections.abc import Iterable

GRACE_SECONDS = 3
# A target may end long before this process does, so start times are compared to spare a reused pid.
_SCRIPT = f"""
trap "" INT TERM HUP
born() {{ sed 's/.*) //' "/proc/${{1#-}}/stat" | cut -d ' ' -f 20; }}
for id; do known="$known $id:$(born "$id")"; done
read _
sleep {GRACE_SECONDS}
for entry in $known; do
    id=${{entry%:*}}
    case $(born "$id") in "" | "${{entry#*:}}") kill -s KILL -- "$id" ;; esac
done
"""


class Guard:
    """A shell that waits for the end of its input, which comes when this process dies, and then
    kills its targets. They may be stuck where they notice nothing. A negative id is a group."""

    def __init__(self, targets: Iterable[int]) -> None:
        self._shell = None
        if os.name == "posix":
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, "rondo-guard", *map(str, targets)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def stand_down(self) -> None:
        """End the shell, and spare the targets."""
        if self._shell is not None:
            self._shell.kill()
            self._shell.communicate()
