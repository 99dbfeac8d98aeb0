"""Several hosts on one machine: network namespaces on one bridge, with no route to anywhere else."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

SWITCH = "switch"

# Stands in for ssh, which also starts with a clean environment and a session of its own.
AGENT = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1
shift
[ -x "${0%/*}/enter-$host" ] || { echo "Could not resolve hostname $host" >&2; exit 255; }
exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/ setsid --wait "${0%/*}/enter-$host" sh -c "$*"
"""


class UnavailableError(Exception):
    """This machine or this user cannot make namespaces."""


def run(*words: str) -> str:
    try:
        return subprocess.run(words, capture_output=True, text=True, check=True).stdout
    except subprocess.CalledProcessError as error:
        raise UnavailableError(f"`{shlex.join(words)}` failed: {error.stderr.strip()}") from error
    except OSError as error:
        raise UnavailableError(f"cannot run {words[0]}: {error.strerror}") from error


class Hosts:
    def __init__(self, names: Sequence[str], folder: Path) -> None:
        self.names, self.folder = list(names), folder
        agent = str(folder / "agent")
        self.environment = {"OMPI_MCA_plm_rsh_agent": agent, "PRTE_MCA_plm_ssh_agent": agent}

    @staticmethod
    def namespace(name: str) -> str:
        return f"learner-{os.getpid()}-{name}"

    def address(self, name: str) -> str:
        return f"10.99.0.{self.names.index(name) + 1}"

    def ip(self, name: str, words: str) -> str:
        return run("ip", "-n", self.namespace(name), *words.split())

    def build(self) -> None:
        run("ip", "netns", "add", self.namespace(SWITCH))
        self.ip(SWITCH, "link add name bridge0 up type bridge")
        table = [f"{self.address(name)} {name}\n" for name in self.names]
        (self.folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *table]))
        self.write_script("agent", AGENT)
        for name in self.names:
            run("ip", "netns", "add", self.namespace(name))
            self.ip(SWITCH, f"link add name to-{name} type veth peer name eth0 netns {self.namespace(name)}")
            self.ip(SWITCH, f"link set dev to-{name} master bridge0 up")
            self.ip(name, f"address add {self.address(name)}/24 dev eth0")
            self.ip(name, "link set dev eth0 up")
            self.ip(name, "link set dev lo up")
            self.prepare(name)
            run(*self.on(name, ["true"]))

    def processes(self, name: str) -> list[int]:
        return [int(word) for word in run("ip", "netns", "pids", self.namespace(name)).split()]

    def remove(self) -> None:
        for name in [*self.names, SWITCH]:
            with suppress(UnavailableError):
                for process in self.processes(name):
                    with suppress(ProcessLookupError):
                        os.kill(process, signal.SIGKILL)
                run("ip", "netns", "delete", self.namespace(name))

    def write_script(self, name: str, text: str) -> None:
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def prepare(self, name: str, *commands: Sequence[str]) -> None:
        """Has each login to the host run these commands first. What they mount is that host's own."""
        first = [["hostname", name], ["mount", "--bind", str(self.folder / "hosts"), "/etc/hosts"], *commands]
        script = " && ".join([*map(shlex.join, first), 'exec "$@"'])
        enter = [shutil.which("ip") or "ip", "netns", "exec", self.namespace(name), "unshare", "--uts"]
        self.write_script(
            f"enter-{name}", f'#!/bin/sh\nexec {shlex.join([*enter, "sh", "-c", script])} sh "$@"\n'
        )

    def on(self, name: str, command: Sequence[str]) -> list[str]:
        return [str(self.folder / f"enter-{name}"), *command]

    def mpirun(
        self, placement: Sequence[str], command: Sequence[str], slots: Sequence[str] = ()
    ) -> list[str]:
        """Runs a command with rank i on host placement[i], and by default on all cores."""
        lines = [f"rank {i}={host} slot={slots[i] if slots else 'S*'}\n" for i, host in enumerate(placement)]
        (self.folder / "ranks").write_text("".join(lines))
        file = self.folder / "ranks"
        placing = ["-rf", str(file)]
        if " 4." not in run("mpirun", "--version").splitlines()[0]:
            placing = [
                "--map-by",
                f"rankfile:file={file}:oversubscribe",
                "--bind-to",
                "core:overload-allowed",
            ]
            placing += ["--host", ",".join(placement)]
        launcher = [
            shutil.which("mpirun") or "mpirun",
            "--allow-run-as-root",
            "-n",
            str(len(placement)),
            *placing,
        ]
        variables = [f"{name}={value}" for name, value in self.environment.items()]
        return self.on(placement[0], ["env", *variables, *launcher, *command])

    def limit(self, bits_per_second: float) -> None:
        """Slows what each host sends."""
        for name in self.names:
            shaper = f"qdisc replace dev eth0 root tbf rate {bits_per_second:.0f}bit burst 256kb latency 50ms"
            run("tc", "-n", self.namespace(name), *shaper.split())

    def sent_bytes(self, name: str) -> int:
        return int(run(*self.on(name, ["cat", "/sys/class/net/eth0/statistics/tx_bytes"])))


@contextmanager
def make_hosts(names: Sequence[str]) -> Iterator[Hosts]:
    with tempfile.TemporaryDirectory(prefix="learner_hosts_") as folder:
        hosts = Hosts(names, Path(folder))
        # Namespaces outlive a process that does not unwind.
        earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            hosts.build()
            yield hosts
        finally:
            hosts.remove()
            signal.signal(signal.SIGTERM, earlier)
