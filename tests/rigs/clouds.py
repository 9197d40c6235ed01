"""Stand-ins for RunPod and Vast.ai, with their documented bad habits.

If FACEJOB_TEST_SPECS names a folder with the providers' OpenAPI files, each request is checked against them.
"""

import json
import operator
import os
import re
import threading
import time
from email.utils import formatdate
from functools import cache
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import jsonschema
import yaml

from facejob.providers.lease_ssh import KEYS_VARIABLE, PORT_VARIABLE
from tests.rigs.machines import Machine
from tests.rigs.processes import HttpServer, free_port

ACCOUNT_KEY = "account-key-for-tests"


@cache
def _spec(name):
    folder = os.environ.get("FACEJOB_TEST_SPECS")
    return folder and yaml.load(Path(folder, name).read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


class Cloud(HttpServer):
    """`trouble` lists what goes wrong with the next hosts that are asked for, one each:

    no-capacity, lost-reply, failure-with-id, stuck, broken-gpu, bad-image, or a dict of the host's variables.
    `habits` last: delete-500, delete-ignored, own-key-forbidden, own-delete-forbidden, stop-500, throttle,
    gpu-taken, no-graphql, garbled-offers, garbled-create.
    """

    def __init__(self, folder, engine=None):
        super().__init__()
        self.folder, self.engine = folder, engine
        self.machines, self.requests, self.violations = [], [], []
        self.trouble, self.habits, self.machine_env = [], set(), {}
        self.clock_ahead, self.headers, self.logs = 0, {}, {}
        self.on_destroy, self.kind_of_machine = lambda machine: None, Machine
        self._lock = threading.Lock()

    def billing(self):
        return [m for m in self.machines if m.state in ("booting", "running") and m.name.startswith("facejob-")]

    def existing(self):
        return [machine for machine in self.machines if machine.state != "gone"]

    def add_strangers(self, count):
        for number in range(count):
            self.machines.append(Machine(self.folder, f"somebody-elses-{number}", {}, "", []))

    def close(self):
        for machine in self.machines:
            machine.on_destroy = lambda machine: None
            machine.destroy()
        super().close()

    def handle(self, request):
        url = urlsplit(request.path)
        path, query, body = url.path.rstrip("/"), dict(parse_qsl(url.query)), json.loads(request.body or "null")
        key = request.headers.get("Authorization", "").removeprefix("Bearer ")
        own = next((machine for machine in self.machines if machine.key == key), None)
        self.requests.append((request.command, path, "host" if own else "account"))
        dated = {"Date": formatdate(usegmt=True)}
        if not key and path.startswith("/logs/"):
            return request.reply(200, self.logs[path].encode())
        if not key:
            return request.reply(401, {"detail": "no key"}, dated)
        if "urllib" in request.headers.get("User-Agent", "") or (own and "own-key-forbidden" in self.habits):
            return request.reply(403, {"detail": "forbidden"})
        if key != ACCOUNT_KEY and not (own and (own.id in path or path == "/graphql")):
            return request.reply(401, {"detail": "bad key"})
        if "throttle" in self.habits and len(self.requests) % 4 == 1:
            return request.reply(429, b"slow down", {"Retry-After": "0"})
        self._check(request.command, path, query, body)
        machine = next((machine for machine in self.existing() if machine.id in path.split("/")), None)
        answer = self.route(request.command, path, query, body, machine, own)
        return request.reply(answer[0], *answer[1:] or [b""], dated | self.headers) if answer else request.reset()

    def meter(self):
        return sum(machine.meter() for machine in self.machines)

    def rent(self, name, env, image, command, login, usd_per_hour=0, usd_per_gb=0):
        """The new machine, or None, and what goes wrong."""
        with self._lock:
            trouble = self.trouble.pop(0) if self.trouble else None
        if trouble == "no-capacity":
            return None, trouble
        machine = self.kind_of_machine(self.folder, name, env, image, command, engine=self.engine, login=login)
        machine.extra_env = dict(zip(self.variables, (machine.id, machine.key), strict=True)) | self.machine_env
        machine.extra_env |= {"BROKEN_GPU": "1"} if trouble == "broken-gpu" else {}
        machine.on_destroy, machine.usd_per_hour, machine.usd_per_gb = self.on_destroy, usd_per_hour, usd_per_gb
        machine.extra_env |= trouble if isinstance(trouble, dict) else {}
        if trouble == "bad-image":
            (machine.folder / "console").write_text("pulling the image\nexec: python3: executable file not found\n")
            machine.state, machine.message = "down", "OCI runtime create failed"
        if self.clock_ahead:
            machine.set_clock(self.clock_ahead)
        machine.ssh_port = free_port()
        if KEYS_VARIABLE in env:  # Its port 22, as the provider would publish it.
            machine.extra_env |= {KEYS_VARIABLE: env[KEYS_VARIABLE], PORT_VARIABLE: f"127.0.0.1:{machine.ssh_port}"}
        self.machines.append(machine)
        if trouble not in ("stuck", "failure-with-id", "bad-image"):
            machine.start()
        return machine, trouble

    def delete(self, machine, own):
        if own and "own-delete-forbidden" in self.habits:
            return 403
        if not self.habits & {"delete-500", "delete-ignored"}:
            machine.destroy()
        return 500 if "delete-500" in self.habits else 200

    def stop(self, machine):
        if "stop-500" in self.habits:
            return 500
        machine.stop()
        return 200

    def _check(self, method, path, query, body):
        if not (spec := _spec(self.spec_file)) or path == "/graphql":
            return
        matches = (
            v for template, v in spec["paths"].items() if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), path)
        )
        operation = next((found[method.lower()] for found in matches if method.lower() in found), None)
        if operation is None:
            self.violations.append(f"{method} {path} is not in the spec")
            return
        shared = spec["components"].get("parameters", {})
        listed = (shared.get(p.get("$ref", "").rpartition("/")[2], p) for p in operation.get("parameters", ()))
        named = {parameter["name"] for parameter in listed} | {"cursor"}
        self.violations += [f"{path} has no parameter {name}" for name in query if name not in named]
        if body is not None:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            checked = {name: value for name, value in body.items() if name not in self.newer_than_the_spec}
            validator = jsonschema.Draft202012Validator({**schema, "components": spec["components"]})
            self.violations += [f"{path}: {error.message[:200]}" for error in validator.iter_errors(checked)]


class RunPod(Cloud):
    name, spec_file, variables = "runpod", "runpod-v2.openapi.json", ("RUNPOD_POD_ID", "RUNPOD_API_KEY")
    newer_than_the_spec = ("entrypoint", "cmd")
    gpus = (
        ("NVIDIA A100 80GB PCIe", 80, 1.2, "LOW"),
        ("NVIDIA A100-SXM4-80GB", 80, 1.4, "HIGH"),
        ("NVIDIA A100-SXM4-40GB", 40, 9.0, "HIGH"),
        ("NVIDIA H100 80GB HBM3", 80, 2.7, "NONE"),
        ("NVIDIA GeForce RTX 4090", 24, 0.6, "HIGH"),
        ("Tesla V100-SXM2-16GB", 16, 0.2, "HIGH"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition MIG 1g.24gb", 24, 0.3, "HIGH"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 96, 1.9, "HIGH"),
    )

    def __init__(self, folder, engine=None):
        super().__init__(folder, engine)
        self.registries = {}
        self.env = {"RUNPOD_API_KEY": ACCOUNT_KEY, "FACEJOB_RUNPOD_URL": self.url, "FACEJOB_PROVIDER_POLL": "0.2s"}

    def _pod(self, machine):
        status = {"booting": "STARTING", "running": "RUNNING", "stopped": "EXITED", "down": "ERROR"}
        return {"id": machine.id, "name": machine.name, "status": status.get(machine.state, "TERMINATED")}

    def route(self, method, path, query, body, machine, own):
        match method, path.split("/")[2:]:
            case "GET", ["catalog", "gpus"]:
                rows = [{"id": n, "memory": gb, "price": {"secure": p}, "availability": a} for n, gb, p, a in self.gpus]
                return 200, {"gpus": [{"id": "half an offer"}, None] * ("garbled-offers" in self.habits) + rows}
            case "GET", ["pods"]:
                start, pods = int(query.get("cursor", 0)), self.existing()
                paging = {"nextCursor": str(start + 2), "hasNextPage": start + 2 < len(pods)}
                return 200, {"pods": [self._pod(pod) for pod in pods[start : start + 2]], "pagination": paging}
            case "POST", ["pods"]:
                if len(body["env"]) > 50:
                    return 422, {"title": "Invalid", "detail": "validation failed", "errors": ["env: over 50 entries"]}
                login = self.registries.get(body.get("registry"))
                rate = next(price for name, _, price, _ in self.gpus if name == body["gpu"]["id"])
                rate += (body["disk"] + body["mounts"]["persistent"]["size"]) * 0.1 / 730
                machine, trouble = self.rent(
                    body["name"], body["env"], body["image"], body["entrypoint"] + body["cmd"], login, rate
                )
                if not machine:
                    return 400, {"title": "Bad Request", "status": 400, "detail": "no instances available"}
                machine.request = body
                if trouble in ("lost-reply", "failure-with-id"):
                    return None if trouble == "lost-reply" else (500, {})
                return 201, {} if "garbled-create" in self.habits else self._pod(machine)
            case "POST", ["registries"]:
                self.registries[body["name"]] = body
                return 201, {"id": body["name"]}
            case "GET", ["registries"]:
                return 200, {"registries": [{"id": name, "name": name} for name in self.registries]}
            case "DELETE", ["registries", name]:
                del self.registries[name]
                return (204,)
            case "GET", ["billing", "pods"]:
                return 200, {"records": [{"podId": query["podId"], "totalAmount": 0.02}]}
            case "POST", [] if "podResume" in body["query"]:
                if "no-graphql" in self.habits or "gpuCount: 0" not in body["query"]:
                    return 200, {"errors": [{"message": "there are not enough free GPUs"}]}
                next(pod for pod in self.machines if pod.id in body["query"]).start()
                return 200, {"data": {}}
            case "POST", [] if "podTerminate" in body["query"]:
                return self.delete(own, None), {}
            case "POST", []:
                return self.stop(own), {}
            case _ if not machine:
                return 404, {"detail": "pod not found"}
            case "GET", [_, _, "logs"]:
                lines = (json.dumps({"source": "container", "line": line}) for line in machine.log().splitlines())
                return 200, "".join(f"data: {line}\n\n" for line in lines).encode()
            case "GET", _:
                is_open = "22/tcp" in getattr(machine, "request", {}).get("ports", ())
                ssh = {"proxy": None, "direct": {"host": "127.0.0.1", "port": machine.ssh_port} if is_open else None}
                return 200, self._pod(machine) | {"ssh": ssh}
            case "PATCH", _:
                machine.env = body["env"]
                return 200, self._pod(machine)
            case "POST", _ if body["action"] == "start":
                if "gpu-taken" in self.habits:
                    return 400, {"detail": "there are not enough free GPUs on the host machine"}
                machine.start()
                return 200, self._pod(machine)
            case "POST", _ if body["action"] == "stop":
                return 409 if machine.state == "down" else self.stop(machine), {}
        return self.delete(machine, own), {}


class Vast(Cloud):
    name, spec_file, variables = "vast", "vast.openapi.yaml", ("CONTAINER_ID", "CONTAINER_API_KEY")
    newer_than_the_spec = ("env",)
    asks = (
        (1, "A100 PCIE", 1.1),
        (2, "A100 SXM4", 1.3),
        (3, "A100 SXM4", 9.0),
        (4, "RTX 4090", 0.4),
        (5, "Tesla P40", 0.1),
    )
    floor = 0.4
    """The lowest bid, as a share of the price."""

    def __init__(self, folder, engine=None):
        super().__init__(folder, engine)
        self.env = {"VAST_API_KEY": ACCOUNT_KEY, "FACEJOB_VAST_URL": self.url, "FACEJOB_PROVIDER_POLL": "0.2s"}
        self.rows_left, self.create_spacing, self.created_at, self.durations = 20_000, 0, 0, {}
        self.bids, self.outbid_ids, self.stopped_ids = {}, set(), set()

    def outbid(self, machine):
        """There is no warning."""
        self.outbid_ids.add(machine.id)
        machine.stop()

    def restore(self, machine):
        """Our bid leads again, so it starts by itself, unless we have stopped it meanwhile."""
        self.outbid_ids.discard(machine.id)
        if machine.id not in self.stopped_ids:
            machine.start()

    def _instance(self, machine):
        actual = {"booting": "loading", "running": "running", "down": "offline"}.get(machine.state, "exited")
        is_stopped = machine.state == "stopped" and machine.id not in self.outbid_ids
        return {
            "id": int(machine.id),
            "label": machine.name,
            "actual_status": "created" if machine.message else actual,
            "intended_status": "stopped" if is_stopped or machine.id in self.stopped_ids else "running",
            "status_msg": machine.message,
            "is_bid": machine.id in self.bids,
        }

    def _search(self, search):
        assert search["datacenter"] == search["verified"] == {"eq": True}
        terms = {"num_gpus": 1, "storage_cost": 0.15, "inet_up_cost": 0.01, "inet_down_cost": 0.01, "inet_down": 900}
        cards = {"RTX 4090": (24564, 890), "Tesla P40": (24576, 610)}
        tests = {"gte": operator.ge, "lt": operator.lt, "in": lambda value, among: value in among}
        rows = []
        for number, name, price in sorted(self.asks, key=lambda ask: ask[2]):
            (memory, capability), seconds = cards.get(name, (81920, 800)), self.durations.get(number, 30 * 86400)
            row = {"gpu_name": name, "gpu_ram": memory, "compute_cap": capability, "duration": seconds}
            if all(tests[test](row[key], bound) for key in row for test, bound in search.get(key, {}).items()):
                prices = {"dph_total": price, "min_bid": price * self.floor}
                rows.append({"id": number, "end_date": time.time() + seconds, **row, **terms, **prices})
        rows = rows[: min(search["limit"], 512)]
        if len(rows) > self.rows_left:
            return 429, {"error": "search_quota_exceeded", "msg": "the quota is used up", "retry_after": 7200}
        self.rows_left -= len(rows)
        return 200, {"offers": [{"id": 9, "dph_total": None}] * ("garbled-offers" in self.habits) + rows}

    def route(self, method, path, query, body, machine, own):
        match method, path.split("/")[3:]:
            case "POST", ["bundles"]:
                return self._search(body)
            case "PUT", ["asks", ask]:
                assert max(map(len, body["env"].values())) <= 256 and len(json.dumps(body["env"])) <= 32768
                assert len("".join([body["onstart"], *body["args"]])) <= 4096
                rate = next(price for number, _, price in self.asks if number == int(ask))
                if time.monotonic() - self.created_at < self.create_spacing:
                    return 429, b"API requests too frequent"
                self.created_at, bid = time.monotonic(), body.get("price")
                if bid and bid < rate * self.floor:
                    self.trouble.insert(0, "failure-with-id")
                rate = bid + 0.15 * body["disk"] / 720 if bid else rate
                words = body.get("image_login", "").split()
                login = {"username": words[1], "password": words[3]} if words else None
                machine, trouble = self.rent(
                    body["label"], body["env"], body["image"], [body["onstart"], *body["args"]], login, rate, 0.01
                )
                if not machine:
                    return 410, {"success": False, "error": "no_such_ask", "msg": "the offer is gone"}
                self.bids |= {machine.id: bid} if bid else {}
                reply = {"success": trouble != "failure-with-id", "new_contract": int(machine.id)}
                reply |= {"new_contract": "soon"} if "garbled-create" in self.habits else {}
                return None if trouble == "lost-reply" else (200, reply)
            case "GET", ["instances"]:
                start, every = int(query.get("after_token", 0)), self.existing()
                token = str(start + 2) if start + 2 < len(every) else None
                return 200, {"instances": [self._instance(m) for m in every[start : start + 2]], "next_token": token}
            case "GET", ["charges"]:
                assert "day" in json.loads(query["select_filters"])
                return 200, {"results": [{"source": f"instance-{m.id}", "amount": 0.02} for m in self.machines]}
            case "GET", _ if machine and "-p 22:22" in machine.env:
                ports = {"22/tcp": [{"HostIp": "0.0.0.0", "HostPort": str(machine.ssh_port)}]}
                return 200, {"instances": self._instance(machine) | {"public_ipaddr": "127.0.0.1", "ports": ports}}
            case "GET", _:
                return 200, {"instances": machine and self._instance(machine)}
            case _ if not machine:
                return 404, {"success": False, "error": "no_such_instance"}
            case "PUT", [_, "request_logs", _]:
                self.logs[f"/logs/{machine.id}"] = machine.log()
                return 200, {"success": True, "result_url": f"{self.url}/logs/{machine.id}"}
            case "PUT", _ if machine.state == "down" and body.get("state") == "stopped":
                self.stopped_ids.add(machine.id)
                return 200, {"success": True}
            case "PUT", _:
                machine.name = body.get("label", machine.name)
                if body.get("state") == "stopped" and machine.id in self.outbid_ids:
                    self.stopped_ids.add(machine.id)
                if body.get("state") == "running":
                    self.stopped_ids.discard(machine.id)
                    if machine.id not in self.outbid_ids and machine.state != "down":
                        machine.start()
                status = self.stop(machine) if body.get("state") == "stopped" else 200
                return status, {"success": status == 200}
        status = self.delete(machine, own)
        return status, {"success": status == 200}
