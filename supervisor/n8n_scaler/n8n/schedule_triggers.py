"""The rules of the published workflows' Schedule Triggers, as cron expressions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from n8n_scaler.n8n.database import Database
from n8n_scaler.n8n.instance import Instance

MOST_TRIGGERS = 1000
# n8n leaves out of a stored workflow what is at its default.
_DEFAULTS = {
    "field": "days",
    "minutesInterval": 5,
    "hoursInterval": 1,
    "daysInterval": 1,
    "weeksInterval": 1,
    "monthsInterval": 1,
    "triggerAtDayOfMonth": 1,
    "triggerAtDay": [0],
    "triggerAtHour": 0,
    "triggerAtMinute": 0,
    "expression": "",
}


@dataclass(frozen=True, slots=True)
class Schedule:
    # Five fields: n8n picks the second. It is a user's text, and need not be valid.
    cron: str
    # None for the instance's own.
    timezone: str | None


def instance_timezone(instance: Instance) -> str:
    return instance.text("GENERIC_TIMEZONE") or "America/New_York"


def published_schedules(database: Database) -> set[Schedule]:
    """Raises DatabaseUnknown."""
    workflows = database.table("workflow_entity")
    # Older versions run the draft of an active workflow.
    source = f"SELECT nodes, settings FROM {workflows} WHERE active"
    if database.has_column(workflows, "activeVersionId"):
        source = (
            f"SELECT version.nodes, settings FROM {workflows} JOIN"
            f" {database.table('workflow_history')} AS version"
            ' ON version."versionId" = "activeVersionId"'
        )
    rows = database.query(
        "SELECT node #> '{parameters,rule,interval}', settings::json ->> 'timezone'"
        f" FROM ({source}) AS workflow, json_array_elements(nodes::json) AS node"
        " WHERE node ->> 'type' = 'n8n-nodes-base.scheduleTrigger'"
        f" AND node ->> 'disabled' IS DISTINCT FROM 'true' LIMIT {MOST_TRIGGERS}"
    )
    return {
        Schedule(cron, None if zone == "DEFAULT" else zone)
        for rules, zone in rows
        for rule in (rules if isinstance(rules, list) else [{}] if rules is None else [])
        if isinstance(rule, dict) and (cron := _cron(_DEFAULTS | rule))
    }


def _cron(rule: Mapping[str, Any]) -> str | None:
    """None where n8n counts from the last run, as for every 7 minutes or every second day."""
    minute, hour, days = rule["triggerAtMinute"], rule["triggerAtHour"], rule["triggerAtDay"]
    match rule["field"], rule.get(f"{rule['field']}Interval"):
        case "cronExpression", _:
            return " ".join(str(rule["expression"]).split()[-5:])
        case "minutes", int(every) if every > 0 and 60 % every == 0:
            return f"*/{every} * * * *"
        case "hours", int(every) if every > 0 and 24 % every == 0:
            return f"{minute} */{every} * * *"
        case "days", 1:
            return f"{minute} {hour} * * *"
        case "weeks", 1 if isinstance(days, list):
            return f"{minute} {hour} * * {','.join(map(str, days)) or '*'}"
        case "months", int(every) if every > 0 and 12 % every == 0:
            return f"{minute} {hour} {rule['triggerAtDayOfMonth']} */{every} *"
    return None
