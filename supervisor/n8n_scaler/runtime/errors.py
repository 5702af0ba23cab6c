"""What a runtime raises. None of its library's own errors get out."""

from n8n_scaler.domain.errors import ScalerError


class RuntimeFailure(ScalerError):
    pass


class RuntimeUnreachable(RuntimeFailure):
    """It is away or hangs, so whether the call took effect is unknown."""


class RuntimeRefused(RuntimeFailure):
    """It answered, and did nothing."""


class ContainerGone(RuntimeRefused):
    pass


class NameTaken(RuntimeRefused):
    pass
