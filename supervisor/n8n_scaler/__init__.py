"""Scales n8n queue-mode workers under Docker Compose."""
