"""Run docker-compose.yml's own commands as separate hosts, where there is no Docker engine.

    buildah bud --isolation chroot -t npu-farm . && python tests/workers/rehearse_compose.py

It needs root, buildah, docker-compose and iproute2, and about five minutes, so the tests leave it
out. Each host has its own copy of the image and its own network, process, mount and host-name
namespaces. Their network has no way out.
"""

import json
import os
import secrets
import shlex
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

IMAGE = "npu-farm"
PROJECT = Path(__file__).parents[2]
LONG_JOB = """
verify: none
sweeps:
  - {op: add, shapes: {i: {from: 1, to: 100, step: 1}, j: {from: 8, to: 600, step: 8}},
     tiles: {i: [8, 16], j: [128, 256]}}
"""


def output(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options).strip()


class Network:
    def __init__(self, stack):
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.prefix = f"farm{os.getpid()}"
        self.hosts = 0
        self.switch = self.namespace("switch")
        output("ip", "-n", self.switch, "link", "add", "bridge0", "up", "type", "bridge")
        token = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
        command = ["docker-compose", "--profile", "submit", "config", "--format", "json"]
        text = output(*command, cwd=PROJECT, env=os.environ | token)
        self.services = json.loads(text.replace("$$", "$"))["services"]
        self.image = json.loads(output("buildah", "inspect", IMAGE))["OCIv1"]["config"]

    def namespace(self, name):
        output("ip", "netns", "add", name := f"{self.prefix}-{name}")
        self.stack.callback(output, "ip", "netns", "del", name)
        return name

    def plug_in(self, name):
        """A namespace on the bridge, and its address. The first is the head's."""
        self.hosts += 1
        namespace, address, port = self.namespace(name), f"10.99.0.{self.hosts}", f"p{self.hosts}"
        peer = ["peer", "eth0", "netns", namespace]
        output("ip", "-n", self.switch, "link", "add", port, "type", "veth", *peer)
        output("ip", "-n", self.switch, "link", "set", port, "master", "bridge0", "up")
        output("ip", "-n", namespace, "address", "add", f"{address}/24", "dev", "eth0")
        for link in ("lo", "eth0"):
            output("ip", "-n", namespace, "link", "set", link, "up")
        return namespace, address, port


class Host:
    def __init__(self, network, service, name):
        self.network, self.name, self.service = network, name, network.services[service]
        self.namespace, address, self.port = network.plug_in(name)
        container = output("buildah", "from", "--pull-never", IMAGE)
        network.stack.callback(output, "buildah", "rm", container)
        self.root = Path(output("buildah", "mount", container))
        hosts = f"127.0.0.1 localhost\n{address} {name}\n" + "10.99.0.1 head\n" * (name != "head")
        (self.root / "etc/hosts").write_text(hosts)
        (self.root / "etc/resolv.conf").write_text("")

    def start(self, *command, **variables):
        root, size = self.root, self.service["shm_size"]
        steps = [f"hostname {self.name}", f"mount -t proc proc {root}/proc"]
        steps += [f"mount --bind /dev {root}/dev", f"mount -t sysfs -o ro sysfs {root}/sys"]
        steps += [f"mount -t tmpfs -o size={size} shm {root}/dev/shm"]
        for volume in self.service.get("volumes", ()):
            source, target = volume["source"], f"{root}{volume['target']}"
            if volume["type"] == "volume" and not (source := self.network.folder / source).exists():
                output("cp", "-a", target, source)  # as Docker seeds a new volume
            mode = "ro" if volume.get("read_only") else "rw"
            steps.append(f"mount --bind -o {mode} {shlex.quote(str(source))} {target}")
        inside = self.inside(command or self.service["command"], variables)
        script = " && ".join([*steps, shlex.join(inside)])  # the shell stays, as the init
        self.log = self.network.folder / f"{self.name}.log"
        with self.log.open("w") as log:
            unshare = ["unshare", "--mount", "--uts", "--pid", "--kill-child", "bash", "-c"]
            arguments = ["ip", "netns", "exec", self.namespace, *unshare, f"{script}; exit $?"]
            self.process = subprocess.Popen(arguments, stdout=log, stderr=log)
        self.network.stack.callback(self.kill)
        return self

    def inside(self, command, variables=()):
        user = self.service["user"]
        settings = {"HOME": f"/home/{user}", **self.service["environment"], **dict(variables)}
        return [
            *("chroot", str(self.root), "setpriv", f"--reuid={user}", f"--regid={user}"),
            *("--clear-groups", "--no-new-privs", "--bounding-set=-all"),
            *("env", "-i", "-C", self.network.image["WorkingDir"], *self.network.image["Env"]),
            *(f"{name}={value}" for name, value in settings.items()),
            *command,
        ]

    def is_healthy(self):
        kind, *test = self.service["healthcheck"]["test"]
        check = self.inside(["sh", "-c", *test] if kind == "CMD-SHELL" else test)
        [init] = psutil.Process(self.process.pid).children()
        enter = ["nsenter", f"--target={init.pid}", "--net", "--mount", "--uts", "--pid"]
        return subprocess.run([*enter, *check], capture_output=True).returncode == 0

    def once_healthy(self):
        wait_for(f"{self.name} is healthy", self.is_healthy, self)
        return self

    def said(self, *command, status=0, **variables):
        return self.start(*command, **variables).ending(status)

    def ending(self, status):
        assert self.process.wait(600) == status, self.log.read_text()
        return self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()


def wait_for(what, condition, host):
    for _ in range(300):
        time.sleep(1)
        assert host.process.poll() is None, host.log.read_text()
        if condition():
            print(what, flush=True)
            return
    raise TimeoutError(what)


def rehearse(network):
    head = Host(network, "head", "head").start().once_healthy()
    first, second = (Host(network, "worker", name).start() for name in ("first", "second"))
    first.once_healthy(), second.once_healthy()
    submit, reader = Host(network, "submit", "submit"), Host(network, "submit", "reader")

    def query(sql):
        return json.loads(reader.said("farm", "query", sql, "--format", "json"))

    def has_rows_from(name):
        return query(f"FROM history WHERE job = 'long' AND worker LIKE '%@{name}' LIMIT 1")

    print(submit.said())
    print(query("SELECT worker, count(*) AS trials FROM history GROUP BY worker"))
    again = "farm submit configs/softmax_sweep.yaml --force"
    submit.said("sh", "-ec", f"{again} & sleep 6; {again}; wait $!")
    print("a submission outlived an earlier one from the same host")
    print(submit.said(status=2, RAY_AUTH_TOKEN="wrong"))

    (submit.root / "tmp/long.yaml").write_text(LONG_JOB)
    submit.start("farm", "submit", "/tmp/long.yaml")
    wait_for("the run has begun", lambda: has_rows_from("first"), submit)
    first.kill()
    output("ip", "-n", network.switch, "link", "set", second.port, "down")
    edited = Host(network, "worker", "edited")
    with next(edited.root.glob("usr/local/lib/*/site-packages/farm/base/errors.py")).open(
        "a"
    ) as file:
        file.write("# edited\n")
    edited.start()
    Host(network, "worker", "late").start()
    print(messages := submit.ending(0).partition("Run ")[0])
    assert "node edited" in messages and "farm/base/errors.py" in messages and has_rows_from("late")
    submit.said("farm", "submit", "/tmp/long.yaml", "--local", "--force")
    answers = "SELECT trial_id, status, runtime_us FROM history WHERE job = 'long'"
    assert query(f"SELECT count(*) AS runs FROM ({answers}) GROUP BY trial_id, status, runtime_us"
                 " HAVING runs <> 2") == []  # fmt: skip
    print("a killed, a cut-off, an edited and a late worker changed no result")

    # Workers go on without a head, so this job must outlast the wait for it.
    (submit.root / "tmp/long.yaml").write_text(LONG_JOB.replace("to: 100,", "to: 1000,"))
    submit.start("farm", "submit", "/tmp/long.yaml", "--force", FARM_STORE="/results/lost")
    results = network.folder / "results/lost/results"
    wait_for("the run has begun", results.exists, submit)
    head.kill()
    print(submit.ending(1)[-400:])
    print(submit.said(status=2))


if __name__ == "__main__":
    with ExitStack() as stack:
        rehearse(Network(stack))
