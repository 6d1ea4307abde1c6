"""A command that runs pytest in a fork of a process which has the large libraries imported already.

    python -I warm_pytest.py ADDRESS ARGUMENT...

It spares each of hundreds of runs the eight seconds that those imports take. The fork does what the start-up hook of
`verify` does in a new Python, with the command's environment and folder.
"""

import atexit
import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from multiprocessing.connection import Client, Listener


@contextlib.contextmanager
def serving(address):
    """Gives the first words of the command."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(address)
    with Listener(address) as listener:
        server = multiprocessing.get_context("fork").Process(target=_serve, args=(listener,), daemon=True)
        server.start()
        try:
            yield ["python", "-I", os.path.abspath(__file__), address]
        finally:
            server.kill()


def _serve(listener):
    while True:
        with listener.accept() as connection:
            child = os.fork()
            if child == 0:
                _run_pytest(connection)
            _, status = os.waitpid(child, 0)
            with contextlib.suppress(OSError):
                connection.send(os.waitstatus_to_exitcode(status))


def _run_pytest(connection):
    import pytest
    from plain_run import silence_output

    from kpatch.verifier.command import start

    variables, folder, arguments = connection.recv()
    threading.Thread(target=_end_with, args=(connection,), daemon=True).start()
    os.chdir(folder)
    os.environ.update(variables)
    sys.path[:0] = [folder, *variables["PYTHONPATH"].split(os.pathsep)]
    silence_output()
    atexit._clear()
    start.start()
    status = pytest.main(arguments)
    atexit._run_exitfuncs()
    os._exit(status)


def _end_with(connection):
    connection.poll(None)
    os.kill(os.getpid(), signal.SIGKILL)


def main(address, *arguments):
    with Client(address) as connection:
        connection.send((dict(os.environ), os.getcwd(), list(arguments)))
        status = connection.recv()
    if status < 0:
        os.kill(os.getpid(), -status)
    sys.exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
