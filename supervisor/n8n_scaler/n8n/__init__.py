"""What n8n and Bull mean: settings, the queue, executions and readiness."""
