"""Reads offline W&B runs back from their own log format."""

import json
import struct
from types import SimpleNamespace

from wandb.proto.wandb_internal_pb2 import Record


def offline_runs(folder, job_type="trial"):
    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        data, position, pending, records = path.read_bytes(), 7, b"", []
        while position + 7 <= len(data):
            if (left := 32768 - position % 32768) < 7:
                position += left
                continue
            _, length, kind = struct.unpack_from("<IHB", data, position)
            pending += data[position + 7 : position + 7 + length]
            position += 7 + length
            if kind in (1, 4):
                records.append(Record.FromString(pending))
                pending = b""
        history = [
            {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
            for record in records
            if record.HasField("history")
        ]
        run = next(record.run for record in records if record.HasField("run"))
        if run.job_type == job_type:
            losses = [(row["update"], row["train/loss"]) for row in history if "train/loss" in row]
            scores = [row["score/mean"] for row in history if "stage" in row]
            yield SimpleNamespace(
                id=run.run_id, group=run.run_group, rows=history, losses=losses, scores=scores, folder=path.parent
            )
