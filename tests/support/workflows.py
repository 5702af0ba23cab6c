"""The workflows that tests run: `GET /webhook/<kind>?s=SECONDS&id=REQUEST`.

Each holds a worker's slot for `s` seconds, which must stay under 65: n8n puts longer waits to
sleep in the database. All but `plain` first report the request's id to the sink.
A sub-workflow or error workflow reports it again as it ends, with FOLLOW_UP appended.
"""

import itertools
import json

from tests.support import sink
from tests.support.environment import IS_1X

# The statuses, sorted, of the executions that one request of each kind leads to.
OUTCOMES = {
    "plain": ["success"],
    "sleep": ["success"],
    "code": ["success"],
    "respond": ["success"],
    "compute": ["success"],
    "unawaited": ["success", "success"],
    "awaited": ["success", "success"],
    "failing": ["error", "success"],
}
KINDS = tuple(OUTCOMES)
FOLLOW_UP = "-follow-up"

_QUERY = "$('Hook').first().json.query"


def expected_reports(request):
    if request.kind in ("plain", "compute"):
        return []
    return [request.id, request.id + FOLLOW_UP][: len(OUTCOMES[request.kind])]


def all_workflows():
    return standalone_workflows() + _linked_workflows()


def standalone_workflows():
    """Those that name no other workflow, and so work under any id."""
    wait, report, code = _wait(), _report(), _code()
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


def _linked_workflows():
    def call(wait):
        options = {"waitForSubWorkflow": wait}
        return node("Call", "executeWorkflow", 1, workflowId=id_of("child"), options=options)

    # The child's trigger takes the webhook's name and item, so the same expressions serve.
    called = node("Hook", "executeWorkflowTrigger", 1.1, inputSource="passthrough")
    fail = node("Fail", "stopAndError", 1, errorMessage=f"={{{{ {_QUERY}.id }}}}")
    failed = node("Failed", "errorTrigger", 1)
    return [
        chain("child", called, _wait(), _code(), _report(suffix=FOLLOW_UP)),
        chain("onerror", failed, _report("$json.execution.error.message", FOLLOW_UP)),
        chain("unawaited", hook("unawaited"), _report(), _query(), call(wait=False)),
        chain("awaited", hook("awaited"), _report(), _query(), call(wait=True)),
        chain("failing", hook("failing"), _report(), _wait(), fail, errorWorkflow=id_of("onerror")),
    ]


def _wait():
    return node("Wait", "wait", 1.1, amount=f"={{{{ Number({_QUERY}.s) }}}}", unit="seconds")


def _report(request_id=f"{_QUERY}.id", suffix=""):
    return node("Report", "httpRequest", 4.2, url=f"={sink.URL}?id={{{{ {request_id} }}}}{suffix}")


def _code():
    return node("Code", "code", 2, jsCode="return [{ json: { doubled: 21 * 2 } }];")


def _query():
    output = f'={{ "query": {{{{ JSON.stringify({_QUERY}) }}}} }}'
    return node("Query", "set", 3.4, mode="raw", jsonOutput=output)


def id_of(name):
    return name.ljust(16, "0")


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


def chain(name, *nodes, **settings):
    """A workflow that runs its nodes one after another."""
    return {
        "id": id_of(name),
        "name": name,
        "active": False,
        "settings": {"executionOrder": "v1"} | settings,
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
    for workflow in workflows:
        if not IS_1X:
            steps.append(f"n8n publish:workflow --id={workflow['id']}")
        elif workflow["name"] in KINDS:
            steps.append(f"n8n update:workflow --active=true --id={workflow['id']}")
    options = ["--rm", "--no-deps", "--volume", f"{file}:/workflows.json:ro", "--entrypoint", "sh"]
    project.compose("run", *options, service, "-c", " && ".join(steps))
