"""The workflows that tests run: `GET /webhook/<kind>?s=SECONDS&id=REQUEST`.

Each holds a worker's slot for `s` seconds, which must stay under 65: n8n puts longer waits to
sleep in the database. All but `plain` first report the request's id to the sink.
"""

import itertools
import json

from tests.support import sink

KINDS = ("plain", "sleep", "code", "respond", "compute")
REPORTING_KINDS = ("sleep", "code", "respond")

_QUERY = "$('Hook').first().json.query"


def all_workflows():
    wait = node("Wait", "wait", 1.1, amount=f"={{{{ Number({_QUERY}.s) }}}}", unit="seconds")
    report = node("Report", "httpRequest", 4.2, url=f"={sink.URL}?id={{{{ {_QUERY}.id }}}}")
    code = node("Code", "code", 2, jsCode="return [{ json: { doubled: 21 * 2 } }];")
    answer = node(
        "Answer", "set", 3.4, mode="raw", jsonOutput=f'={{ "id": "{{{{ {_QUERY}.id }}}}" }}'
    )
    # Of the order of s seconds of one core. A global such as Math is slow to reach in the sandbox.
    loop = "const { sqrt } = Math; let x = 0; for (let i = 0; i < steps; i++) x += sqrt(i);"
    compute = f"const steps = {_QUERY}.s * 2e8; {loop} return [{{ json: {{ x }} }}];"
    return [
        chain("compute", hook("compute"), node("Compute", "code", 2, jsCode=compute)),
        chain("plain", hook("plain"), wait),
        chain("sleep", hook("sleep"), report, wait),
        chain("code", hook("code"), report, wait, code),
        chain("respond", hook("respond", responseMode="lastNode"), report, wait, answer),
    ]


def node(name, kind, version, **parameters):
    return {
        "id": name,
        "name": name,
        "type": f"n8n-nodes-base.{kind}",
        "typeVersion": version,
        "position": [0, 0],
        "parameters": {"options": {}} | parameters,
    }


def hook(path, **parameters):
    trigger = node("Hook", "webhook", 2, path=path, httpMethod="GET", **parameters)
    return trigger | {"webhookId": path}


def chain(name, *nodes):
    """A workflow that runs its nodes one after another."""
    return {
        "id": name.ljust(16, "0"),
        "name": name,
        "active": False,
        "settings": {"executionOrder": "v1"},
        "nodes": list(nodes),
        "connections": {
            source["name"]: {"main": [[{"node": target["name"], "type": "main", "index": 0}]]}
            for source, target in itertools.pairwise(nodes)
        },
    }


def install(project, service, workflows):
    """Import and publish with n8n's own CLI. A running main sees them after its next start."""
    file = project.folder / "workflows.json"
    file.write_text(json.dumps(workflows))
    file.chmod(0o644)
    steps = ["n8n import:workflow --input=/workflows.json"]
    steps += [f"n8n publish:workflow --id={workflow['id']}" for workflow in workflows]
    options = ["--rm", "--no-deps", "--volume", f"{file}:/workflows.json:ro", "--entrypoint", "sh"]
    project.compose("run", *options, service, "-c", " && ".join(steps))
