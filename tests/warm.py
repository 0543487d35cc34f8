"""A Python whose libraries are already imported, for tests that start many stages under DVC.

Importing torch takes far longer than a small model's stage does. So a server imports the libraries
once, and forks for each command. It imports none of qkov, so a command still runs the code of its
own folder, in a process of its own. One `dvc repro` of test_workspace.py's install, and the report
that .ci/run rebuilds, start from cold.
"""

import atexit
import gc
import io
import json
import os
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import traceback
from copy import deepcopy
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from tempfile import mkdtemp

import psutil

LIBRARIES = """
    torch pandas pyarrow.parquet pyarrow.dataset pydantic numba jaxtyping jinja2 typer
    matplotlib.figure matplotlib.backends.backend_agg transformer_lens.model_bridge
    dvc.cli.parser dvc.repo.reproduce dvc.repo.experiments.run dvc.repo.index dvc.dvcfile
    scmrepo.git.backend.dulwich scmrepo.git.backend.pygit2 dvc_data.index dvc_data.hashfile.db
    dvc.repo.experiments.queue.celery dvc.repo.experiments.queue.tempdir dvc.utils.studio
    hydra networkx pygit2 dulwich.porcelain natsort
    pydantic.fields pydantic.main pydantic.root_model pydantic.functional_validators
    celery.bin.celery celery.app.amqp celery.app.control dvc.repo.datasets dvc.repo.plots
    dvc.repo.stage matplotlib.style huggingface_hub.hf_api rich.columns rich.markdown
"""
COMMANDS = {"python": [], "dvc": ["-m", "dvc"], "qkov": ["-P", "-m", "qkov"]}
# What stands on PATH as each of those. The hub's settings are read at import, so with others
# `fetch` needs a real start. A fork that is killed sends no status, and counts as in a shell.
CLIENT = """#!{python} -IS
import json, os, socket, sys
arguments = {prefix} + sys.argv[1:]
hub = {{name: value for name, value in os.environ.items() if name.startswith("HF_")}}
if "-m" not in arguments[:2] or ("stages.fetch" in arguments and hub != {hub}):
    os.execv({python!r}, [{python!r}, *arguments])
with socket.socket(socket.AF_UNIX) as server:
    server.connect({address!r})
    socket.send_fds(server, [b"."], [0, 1, 2])
    server.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode() + b"\\n")
    sys.exit((server.recv(1) or [137])[0])
"""


def _is_json_lock(source):
    return isinstance(source, str) and source.startswith('{\n "schema"') and source[-1] == "}"


def _spare_the_yaml_parser():
    """DVC reads dvc.yaml and dvc.lock many times a command, which takes its YAML library seconds.

    So each text is parsed once, and the lock file is kept as JSON. That is YAML too, so any other
    DVC can still read the file.
    """
    from ruamel.yaml import YAML

    load_yaml = YAML.load
    dump_yaml = YAML.dump
    parsed = {}

    def load(yaml, source):
        if _is_json_lock(source):
            return json.loads(source)
        if isinstance(source, Path):
            source = source.read_text("utf-8")
        if not isinstance(source, str) or yaml.typ != ["safe"]:
            return load_yaml(yaml, source)
        if source not in parsed:
            parsed[source] = load_yaml(yaml, source)
        return deepcopy(parsed[source])

    def dump(yaml, data, stream=None, **options):
        if isinstance(data, dict) and list(data) == ["schema", "stages"]:
            return json.dump(data, stream, indent=1, ensure_ascii=False)
        return dump_yaml(yaml, data, stream, **options)

    YAML.load = load
    YAML.dump = dump
    YAML(typ="safe").load((Path(__file__).parents[1] / "dvc.yaml").read_text("utf-8"))


def _do_first_uses():
    """These libraries leave much of their loading until they are first used."""
    import numba
    import pydantic
    from matplotlib.figure import Figure

    numba.njit(lambda: 0)()
    pydantic.create_model("First", field=int)
    figure = Figure(layout="constrained")
    figure.subplots()
    figure.savefig(io.BytesIO())


def _start_as_python_would(arguments, directory):
    """With the PYTHONPATH, and a sitecustomize.py there, by which tests bring about faults."""
    sys.argv = arguments[arguments.index("-m") + 1 :]
    sys.orig_argv = [sys.executable, *arguments]
    added = list(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    sys.path[:0] = added if arguments[0] == "-P" else [directory, *added]
    atexit._clear()
    if customize := PathFinder.find_spec("sitecustomize", added):
        exec(Path(customize.origin).read_text("utf-8"), {})


def _run(connection, folder):
    """In the fork: become the client's command, and send back its exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    arguments, directory, environment = json.loads(connection.makefile().readline())
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    sys.executable = str(folder / "python")
    _start_as_python_would(arguments, directory)
    status = 0
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        status = stop.code or 0
        if isinstance(status, str):
            print(status, file=sys.stderr)
            status = 1
    except BaseException:
        traceback.print_exc()
        status = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    connection.sendall(bytes([status]))


def serve(folder, owner):
    """Until the process `owner` ends."""
    server = socket.socket(socket.AF_UNIX)
    server.bind(str(folder / "socket"))
    server.listen()
    print("listening", flush=True)  # commands queue while the libraries load
    for name in LIBRARIES.split():
        import_module(name)
    _do_first_uses()
    _spare_the_yaml_parser()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while psutil.pid_exists(owner):
        if not select.select([server], [], [], 1)[0]:
            continue
        connection, _ = server.accept()
        if os.fork() == 0:
            try:
                _run(connection, folder)
            finally:
                os._exit(0)
        connection.close()
    shutil.rmtree(folder)


def start_warm_commands(environment, owner):
    """A folder to put first on PATH, for as long as the process `owner` runs."""
    name = mkdtemp()  # a socket's path must be short
    hub = {key: value for key, value in environment.items() if key.startswith("HF_")}
    for command, prefix in COMMANDS.items():
        script = CLIENT.format(
            python=sys.executable, prefix=prefix, address=f"{name}/socket", hub=hub
        )
        Path(name, command).write_text(script)
        Path(name, command).chmod(0o755)
    command = [sys.executable, "-P", __file__, name, str(owner)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    server = subprocess.Popen(command, env=environment, **streams)
    assert server.stdout.readline() == b"listening\n"
    return name


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]))
