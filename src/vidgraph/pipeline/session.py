"""Gets a Ray: the caller's, a cluster's, or a private one that stays on loopback."""

import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psutil

from vidgraph.schemas.errors import SetupError, UsageError
from vidgraph.store.filesystems import describe_os_error

_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
_CONNECT_S = 10


@contextmanager
def ray_session(address: str | None) -> Iterator[bool]:
    """Yields whether this Ray is private to the job. One that was running is left running."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield False
        return
    # `ray job submit` names its cluster in this variable. An HTTP address there is for Ray's CLI.
    inherited = os.environ.get("RAY_ADDRESS", "")
    address = address or (inherited if "://" not in inherited else "") or "local"
    with _keeping_sigterm_handler():
        if address == "local":
            with local_ray():
                yield True
        else:
            with _joined(address):
                yield False


@contextmanager
def local_ray(**options: Any) -> Iterator[None]:
    """`ray.init(**options)`, listening on loopback only and behind a token."""
    with ExitStack() as stack:
        home = stack.enter_context(loopback_guard())
        import ray

        stack.callback(ray.shutdown)
        # Or else a plain SIGTERM makes this process print a native stack trace.
        ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True
        runtime_env = options.pop("runtime_env", {})
        variables = {"HOME": str(Path.home())} | runtime_env.get("env_vars", {})
        # Workers that are started ahead lack the runtime environment, and would never be used.
        lean = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
        try:
            with _environment({"HOME": home} | lean):
                ray.init(
                    address="local",
                    include_dashboard=False,
                    runtime_env=runtime_env | {"env_vars": variables},
                    **_QUIET | options,
                )
        except Exception as error:  # Ray raises bare ones
            raise SetupError(f"Cannot start Ray: {_first_line(error)}") from error
        node: Any = ray._private.worker._global_node
        # A private Ray has no use for these. They cost memory, and a second at shutdown.
        for kill in (node.kill_monitor, node.kill_dashboard, node.kill_log_monitor):
            kill(check_alive=False)
        stack.enter_context(_agents_dying_with_driver(node.all_processes["raylet"][0].process.pid))
        yield


@contextmanager
def _agents_dying_with_driver(raylet_pid: int) -> Iterator[None]:
    """After a SIGKILL, the raylet's two agents spend a minute trying to report its death.

    A shell waits on a pipe, which closes only if this process dies, and then ends them.
    """
    agents = [str(child.pid) for child in psutil.Process(raylet_pid).children()]
    command = ["sh", "-c", 'read _; kill -9 "$@" 2>/dev/null', "vidgraph-watchdog", *agents]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


@contextmanager
def loopback_guard() -> Iterator[str]:
    """Keeps a Ray that is started within it off the network. Yields the HOME to start it with.

    By default Ray listens on every interface, and asks cloud metadata addresses where it is unless
    `~/ray_bootstrap_config.yaml` exists.
    """
    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="vidgraph-ray-"))
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        stack.callback(_make_ray_reread_environment)
        stack.enter_context(_environment(variables))
        _make_ray_reread_environment()
        yield home


def _make_ray_reread_environment() -> None:
    """Ray reads it once, on import, which may have happened before this job."""
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    ray_constants.ENABLE_RAY_CLUSTER = ray_constants.env_bool(
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR, not ray_constants.IS_WINDOWS_OR_OSX
    )
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _joined(address: str) -> Iterator[None]:
    if address != "auto":
        _check_reachable(address)
    import ray

    try:
        try:
            ray.init(address=address, **_QUIET)
        except Exception as error:
            reason = _first_line(error)
            raise UsageError(f"Cannot join the Ray cluster at {address}: {reason}") from error
        yield
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself keeps trying for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > 65535:
        raise UsageError(
            "--address takes `auto`, or the head's HOST:PORT from a node of the cluster. "
            "From outside it, send the command with `ray job submit`."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_S).close()
    except OSError as error:
        reason = error.strerror or describe_os_error(error)
        raise UsageError(f"Cannot reach a Ray cluster at {address}: {reason}.") from error


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _keeping_sigterm_handler() -> Iterator[None]:
    """Ray makes SIGTERM raise SystemExit, which lets the job commit, but never undoes that."""
    before = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if before is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, before)
