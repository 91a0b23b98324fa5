"""A throw-away Docker engine, on a socket of its own, that leaves the host's network alone."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from support.needs import give_up, need


class DockerEngine:
    def __init__(self):
        need("dockerd", "docker", root=True)
        self.folder = Path(tempfile.mkdtemp(prefix="engine-"))  # short, for the sockets' sake
        self.folder.chmod(0o711)
        (self.folder / "bin").mkdir()
        self.environment = {
            "DOCKER_HOST": f"unix://{self.folder}/socket",
            "DOCKER_CONFIG": str(self.folder / "client"),
            "PATH": f"{self.folder}/bin{os.pathsep}{os.environ['PATH']}",
        }
        settings = {
            "hosts": [self.environment["DOCKER_HOST"]],
            "data-root": str(self.folder / "data"),
            "exec-root": str(self.folder / "state"),
            "pidfile": str(self.folder / "pid"),
            "bridge": "none",
            **dict.fromkeys(["iptables", "ip6tables", "ip-forward", "ip-masq"], False),
        }
        if "version 20." in subprocess.check_output(["dockerd", "--version"], text=True):
            settings["deprecated-key-path"] = str(self.folder / "key.json")  # or it writes to /etc
        (self.folder / "daemon.json").write_text(json.dumps(settings))
        with (self.folder / "log").open("wb") as log:
            self._daemon = subprocess.Popen(
                ["dockerd", f"--config-file={self.folder}/daemon.json"], stdout=log, stderr=log
            )
        try:
            self._wait_until_it_answers()
            (self.folder / "bin" / "docker").symlink_to(self._client_with_buildkit())
        except BaseException:
            self.close()
            raise

    def docker(self, *arguments, **options):
        finished = self._try(*arguments, **options)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout.strip()

    def import_folder(self, root, tag):
        with subprocess.Popen(["tar", "-cC", root, "."], stdout=subprocess.PIPE) as tar:
            self.docker("import", "-", tag, stdin=tar.stdout)
        return tag

    def derive(self, tag, base, script, *flags):
        """Make an image that is `base` after a shell script."""
        self.docker("run", "--name=deriving", "--network=none", *flags, base, "sh", "-ec", script)
        self.docker("commit", "deriving", tag)
        self.docker("rm", "deriving")
        return tag

    def close(self):
        if containers := self._try("ps", "--all", "--quiet").stdout.split():
            self._try("rm", "--force", *containers)
        self._daemon.terminate()
        self._daemon.wait(60)
        mounted = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
        for place in reversed(mounted):
            if Path(place).is_relative_to(self.folder):
                subprocess.run(["umount", place], check=True)
        shutil.rmtree(self.folder)

    def _try(self, *arguments, **options):
        return subprocess.run(
            ["docker", *arguments],
            env=os.environ | self.environment,
            capture_output=True,
            text=True,
            **options,
        )

    def _wait_until_it_answers(self):
        deadline = time.monotonic() + 120
        while self._try("version").returncode:
            if self._daemon.poll() is not None or time.monotonic() > deadline:
                last_words = (self.folder / "log").read_text()[-500:]
                give_up(f"needs a Docker engine, and none would start: {last_words}")
            time.sleep(0.2)

    def _client_with_buildkit(self):
        """A newer client without its buildx plug-in may come before Debian's on PATH."""
        variables = os.environ | self.environment | {"DOCKER_BUILDKIT": "1"}
        for folder in os.get_exec_path():
            if client := shutil.which("docker", path=folder):
                usage = subprocess.run(
                    [client, "build", "--help"], env=variables, capture_output=True
                )
                if b"--secret" in usage.stdout:
                    return client
        return give_up("needs a `docker` that builds with BuildKit")
