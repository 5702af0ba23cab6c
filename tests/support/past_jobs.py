"""Executions that never ran, for a past that a test cannot wait for."""

from tests.support import workflows


def add_past_jobs(stack, jobs):
    """Each is the Unix time of its arrival and the seconds until it ended."""
    rows = ", ".join(f"({arrival}, {seconds})" for arrival, seconds in jobs)
    stack.database.execute(
        'INSERT INTO execution_entity (finished, mode, status, "workflowId", "createdAt",'
        f""" "startedAt", "stoppedAt") SELECT true, 'webhook', 'success',"""
        f" '{workflows.id_of('plain')}', to_timestamp(at), to_timestamp(at),"
        f" to_timestamp(at + seconds) FROM (VALUES {rows}) AS job (at, seconds) ORDER BY at"
    )
