"""The result of validating input against a model. Field names are the keys of `check --json`."""

import msgspec


class Finding(msgspec.Struct, frozen=True):
    """One observation about the input."""

    kind: str  # a fixed identifier, such as "rate" or "scale"
    text: str
    problem: bool = True  # False if informational


class ValidationReport(msgspec.Struct, kw_only=True):
    """Input statistics and findings. `ok` is false if any finding is a problem."""

    ok: bool = True
    messages: int | None = None  # None for a file
    partitions: int | None = None
    rejected: dict[str, int] = {}  # message counts by rejection reason
    samples: int = 0
    devices: int = 0
    device_examples: list[str] = []
    rate: float | None = None
    model_rate: float | None = None
    timing: dict[str, int] = {}  # sample counts by timing rule
    windows: int = 0
    findings: list[Finding] = []

    def add_findings(self, *findings: Finding) -> None:
        self.findings += findings
        self.ok = not any(finding.problem for finding in self.findings)
