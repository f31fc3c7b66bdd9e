"""A real S3 server on loopback: SeaweedFS, which `scripts/setup test` installs."""

import json
import secrets
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from pyarrow import fs

from tests.nodes import free_port, wait_for

WEED = Path(sys.prefix, "tools", "bin", "weed")
PORTS = [f"{part}.port{grpc}" for part in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")]


class S3:
    """`variables` are all that a client needs. It has the bucket `studies`."""

    def __init__(self, folder):
        self.folder, self._ports = folder, {name: free_port() for name in PORTS}
        key, self.secret = secrets.token_hex(8), secrets.token_hex(16)
        self.variables = {
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3.port']}",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        credentials = [{"accessKey": key, "secretKey": self.secret}]
        user = {"name": "user", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "users.json").write_text(json.dumps({"identities": [user]}))
        self.start()

    def start(self):
        options = {
            "dir": self.folder,
            "ip": "127.0.0.1",
            "s3.config": self.folder / "users.json",
            "s3.port.iceberg": 0,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "master.electionTimeout": "1s",
            "volume.max": 200,
            **self._ports,
        }
        with (self.folder / "log").open("a") as log:
            command = [WEED, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
            self._process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        assert wait_for(self._takes_writes), (self.folder / "log").read_text()

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _takes_writes(self):
        client = fs.S3FileSystem(
            access_key=self.variables["AWS_ACCESS_KEY_ID"],
            secret_key=self.secret,
            endpoint_override=self.variables["AWS_ENDPOINT_URL"],
            region="us-east-1",
            allow_bucket_creation=True,
        )
        with suppress(OSError):
            client.create_dir("studies")
            with client.open_output_stream("studies/ready") as stream:
                stream.write(b"ready")
            return True
        return False
