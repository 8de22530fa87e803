"""A stand-in for `python` that starts the farm's modules without loading torch and Numba anew.

Those take several seconds in every command, worker and inspector. A server loads them once and
forks for each request. The process that was asked for only lends its files, and relays the status.
A request that would import another copy of the farm, or none, gets only the libraries.
"""

import json
import os
import socket
import sys

MAX_REQUEST_BYTES = 2**20
# Importing these changes nothing outside them, unlike the front ends' public names.
PRELOADED = """
    farm.cli farm.runs.submit farm.user_code.answers farm.report.text.summary
    farm.analysis.ranking.shortlist farm.board.agreement.validation farm.blocks
    farm.frontends.triton.language farm.frontends.triton.parsing farm.source_kernels.pypto.kernel
    pyarrow.compute pyarrow.dataset pyarrow.parquet rich.console rich.progress
"""


def relay(address, python, arguments):
    has_safe_path = arguments[0] == "-P"
    words = arguments[has_safe_path:]
    # A measuring worker sizes its thread pools as it loads, and the server's have one thread.
    simulates = os.environ.get("OMP_NUM_THREADS") == "1"
    modules = ["farm", "farm.user_code.inspector", "judge"]
    modules += ["farm.workers.trial_process"] * simulates
    if words[0] != "-m" or words[1] not in modules:
        os.execv(python, [python, *arguments])
    files = [0, 1, 2] if words[1] == "farm" else [0, 1, 2, int(words[2])]
    path = [os.getcwd()] * (not has_safe_path) + os.environ.get("PYTHONPATH", "").split(os.pathsep)
    request = json.dumps([words[1:], dict(os.environ), os.getcwd(), list(filter(None, path))])
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(address)
        socket.send_fds(server, [request.encode()], files)
        sys.exit(int(server.recv(16)))


def serve(listener, stand_in):
    """Until stdin closes."""
    import gc
    import select

    gc.disable()
    load()
    gc.freeze()
    gc.enable()
    sys.executable = stand_in
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        client, _ = listener.accept()
        with client:
            if not os.fork():
                listener.close()
                answer(client)
    while True:
        try:
            os.wait()
        except ChildProcessError:
            os._exit(0)


def load():
    from importlib import import_module

    import torch

    from farm.base.source import files_used_by, loaded_file_digests
    from farm.devices.simulated import built_in_device
    from farm.kernels import tiled_of
    from farm.ops import OPS

    for name in PRELOADED.split():
        import_module(name)
    device = built_in_device("ascend910b3")
    device.warm_up(verify=True)
    # Each process keeps what these read: the published errors, and the imports of each source file.
    device.trust("add", "static", tiled_of(OPS["add"]).case([8, 64]), 0)
    modules = (f"farm/{file}".removesuffix(".py") for file in loaded_file_digests())
    files_used_by(*(module.removesuffix("/__init__").replace("/", ".") for module in modules))
    # torch loads SymPy and more of itself at the first use of each.
    torch.testing.assert_close(torch.ones(1), torch.ones(1))
    torch.ones(1, device="meta") * 2


def answer(client):
    try:
        request, files, _, _ = socket.recv_fds(client, MAX_REQUEST_BYTES, 4)
        if not (child := os.fork()):
            client.close()
            os._exit(run(*json.loads(request), files))
        for file in files:
            os.close(file)
        client.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    finally:
        os._exit(0)


def import_from(path, module):
    from importlib.machinery import PathFinder

    sys.path[:0] = path
    found = PathFinder.find_spec("farm", path)
    is_another = found and found.origin and found.origin != sys.modules["farm"].__file__
    if is_another or not module.startswith("farm"):
        for name in [name for name in sys.modules if name.partition(".")[0] == "farm"]:
            del sys.modules[name]


def run(argv, environment, folder, path, files):
    import runpy
    import tempfile
    import traceback

    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None  # it follows the environment
    import_from(path, argv[0])
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(files[number], number)
        os.close(files[number])
        setattr(sys, name, os.fdopen(number, "w" if number else "r", closefd=False))
    sys.argv = [argv[0], *(map(str, files[3:]) if files[3:] else argv[1:])]
    try:
        runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        if not isinstance(stop.code, str):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(socket.socket(fileno=int(sys.argv[2])), sys.argv[3])
    else:
        relay(sys.argv[1], sys.argv[2], sys.argv[3:])
