"""Read-only checks of a stack: what is wrong, what it will cost, and the lines to change."""

from n8n_scaler.doctor.checks import examine
from n8n_scaler.doctor.finding import Finding, Severity

__all__ = ["Finding", "Severity", "examine"]
