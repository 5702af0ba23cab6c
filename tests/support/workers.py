"""A lone worker's container, for tests of what is read about it."""

from n8n_scaler.domain.pool import Role
from n8n_scaler.n8n.instance import Instance
from n8n_scaler.n8n.process import Process
from n8n_scaler.runtime.container import Container, Endpoint

START = 1_800_000_000.0


def container(number, started_at=START, **fields):
    usual = {"project": "shop", "service": "worker", "image": "n8nio/n8n:2.38.5", "image_id": "i"}
    networks = {"default": Endpoint((f"10.0.0.{number}",))}
    identity = {"id": f"id-{number}", "name": f"worker-{number}", "started_at": started_at}
    return Container(networks=networks, **identity, **usual | fields)


def instance(env, number=1, role=Role.WORKER, **fields):
    return Instance(container(number, **fields), Process(role, [], env), {}.get)
