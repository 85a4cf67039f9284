"""A shell in which Ray's own commands can run without reaching, or ending, anything else."""

import os
import secrets
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

DEPLOY = Path(__file__).parents[2] / "deploy"


@dataclass
class Result:
    status: int
    output: str


class Sandbox:
    def __init__(self, shell, folder, variables):
        self._shell = shell
        self.folder = folder
        self.variables = variables

    def run(self, *command, check=True):
        log = self.folder / f"{secrets.token_hex(4)}.log"
        line = shlex.join(["timeout", "300", *map(str, command)])
        print(f"{line} </dev/null >{log} 2>&1; echo $?", file=self._shell.stdin, flush=True)
        result = Result(int(self._shell.stdout.readline()), log.read_text())
        assert result.status == 0 or not check, result.output
        return result

    def wait_for(self, text, *command, seconds=60):
        """The command's output, once it holds `text`."""
        deadline = time.monotonic() + seconds
        while text not in (output := self.run(*command, check=False).output):
            assert time.monotonic() < deadline, output
            time.sleep(1)
        return output


@contextmanager
def open_sandbox(loopback_only):
    """`loopback_only` runs a command with a scratch HOME, in a network that has loopback alone.

    The shell also heads a process namespace, so all that it started ends with it.
    """
    # Not pytest's folder: Ray's sockets need short paths.
    with tempfile.TemporaryDirectory() as folder:
        variables = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "TMPDIR": folder,
            "RAY_TMPDIR": folder,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_enable_worker_prestart": "0",
        }
        with subprocess.Popen(
            [loopback_only, "unshare", "--pid", "--kill-child", "--mount-proc", "bash"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=folder,
            env=os.environ | variables | {"RAY_AUTH_TOKEN": secrets.token_hex(32)},
        ) as shell:
            yield Sandbox(shell, Path(folder), variables)
