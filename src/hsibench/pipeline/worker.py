"""Running one `hsibench` command in a process of its own, without importing PyTorch each time.

For as long as Snakemake runs, a server holds the imported modules and forks once for each job. It
computes nothing and never starts CUDA, so a forked job starts from the state of a new process.
Where there is no server, as on a cluster or outside Linux, each job is a new interpreter.
"""

import atexit
import gc
import importlib
import json
import os
import re
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from hsibench.environment import prepare_interpreter

SERVER_VARIABLE = "HSIBENCH_FORK_SERVER"
# Snakemake sets these to a job's `threads`. The libraries read them when they are imported.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
OUT_OF_MEMORY_STATUS = 75  # EX_TEMPFAIL
KILLED_STATUS = 128 + 9
OUT_OF_GPU_MEMORY = re.compile(r"out of GPU memory|(CUDA|HIP).*out of memory|_ALLOC\w*_FAILED")


def start_server(module_names: Sequence[str]) -> None:
    """Start a server that imports `module_names`, for the jobs that this process will start."""
    if sys.platform != "linux":  # macOS does not support fork() without exec(), Windows neither
        return
    directory = tempfile.mkdtemp(prefix="hsibench-")  # private to this user
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(f"{directory}/socket")
        except OSError:  # TMPDIR is longer than a socket's address may be
            return
        listener.listen(socket.SOMAXCONN)
        server = subprocess.Popen(
            [sys.executable, "-m", __name__, "serve", str(listener.fileno()), *module_names],
            env=os.environ | dict.fromkeys(THREAD_VARIABLES, "1"),
            stdin=subprocess.PIPE,  # closes when this process ends, even by kill -9
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
        )
        os.environ[SERVER_VARIABLE] = listener.getsockname()
    atexit.register(server.kill)


def run_command(arguments: Sequence[str], shares_gpu: bool = False) -> int:
    """Run `hsibench` with `arguments` and this process's streams, and return its exit status.

    With `shares_gpu`, a job that runs out of GPU memory returns OUT_OF_MEMORY_STATUS.
    """
    if address := os.environ.get(SERVER_VARIABLE):
        with suppress(ConnectionError, FileNotFoundError), socket.socket(socket.AF_UNIX) as server:
            server.connect(address)
            socket.send_fds(server, [b"\n"], [sys.stdout.fileno(), sys.stderr.fileno()])
            server.sendall(json.dumps([arguments, shares_gpu, dict(os.environ)]).encode() + b"\n")
            # An empty line when the job starts, then its status. The stream ends with its process.
            if reply := server.makefile().read():
                return int(reply.strip() or KILLED_STATUS)
    command = [sys.executable, "-m", __name__, "run", json.dumps([arguments, shares_gpu])]
    return subprocess.run(command).returncode


def _serve(listener: socket.socket, module_names: Sequence[str]) -> None:
    prepare_interpreter()
    gc.disable()
    for name in module_names:
        with suppress(Exception):  # the job that needs the module reports the error
            importlib.import_module(name)
    gc.freeze()  # else each job's first collection would copy every page that holds an object
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leaves no zombies
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if not os.fork():
                listener.close()
                _run_forked(connection)
    shutil.rmtree(Path(listener.getsockname()).parent, ignore_errors=True)


def _run_forked(connection: socket.socket) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        streams = socket.recv_fds(connection, 1, 2)[1]
        for target, source in enumerate([os.open(os.devnull, os.O_RDONLY), *streams]):
            os.dup2(source, target)
            os.close(source)
        arguments, shares_gpu, environment = json.loads(connection.makefile().readline())
        os.environ.update(environment)
        if arguments[-1].startswith("cuda:"):
            # This fails if an import has started CUDA in the server. The launcher then gets no
            # reply, and starts a new interpreter.
            importlib.import_module("torch").cuda.init()
        connection.sendall(b"\n")
        threading.Thread(target=_exit_on_disconnect, args=[connection], daemon=True).start()
        _set_thread_count(int(os.environ["OMP_NUM_THREADS"]))

        def exit_job(status: int) -> NoReturn:
            connection.sendall(str(status).encode())
            os._exit(status)

        _run_job(arguments, shares_gpu, exit_job)
    finally:
        os._exit(1)


def _exit_on_disconnect(connection: socket.socket) -> None:
    """End the job when its launcher is killed, since that releases the job's GPU slots."""
    with suppress(OSError):
        connection.recv(1)
    os._exit(KILLED_STATUS)


def _set_thread_count(thread_count: int) -> None:
    if thread_count > 1:
        from threadpoolctl import threadpool_limits

        threadpool_limits(thread_count)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(thread_count)


def _run_job(
    arguments: Sequence[str], shares_gpu: bool, exit_job: Callable[[int], NoReturn] = os._exit
) -> NoReturn:
    prepare_interpreter()
    sys.argv[1:] = arguments
    status, error_message = 0, ""
    try:
        if shares_gpu:
            _call_on_failed_allocation(lambda *_: exit_job(OUT_OF_MEMORY_STATUS))
        runpy.run_module("hsibench", run_name="__main__")
    except SystemExit as request:
        is_message = isinstance(request.code, str)
        status, error_message = int(bool(request.code)), str(request.code) if is_message else ""
    except Exception:
        status, error_message = 1, traceback.format_exc()
    sys.stdout.flush()
    if shares_gpu and OUT_OF_GPU_MEMORY.search(error_message):
        exit_job(OUT_OF_MEMORY_STATUS)
    print(error_message, end="\n" if error_message else "", file=sys.stderr, flush=True)
    exit_job(status)


def _call_on_failed_allocation(callback: Callable[..., NoReturn]) -> None:
    """Call `callback` at any failed allocation, including one that PyTorch would recover from.

    When cuDNN's workspace does not fit, PyTorch silently takes another convolution algorithm. The
    result would then depend on what the other jobs hold.
    """
    import torch

    if torch.cuda.is_available():
        torch.cuda.init()
        torch._C._cuda_attach_out_of_memory_observer(callback)  # type: ignore[attr-defined]


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        _serve(socket.socket(fileno=int(sys.argv[2])), sys.argv[3:])
    else:
        _run_job(*json.loads(sys.argv[2]))
