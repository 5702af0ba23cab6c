"""The harness for tests on real Docker and n8n; see docs/development.md."""
