from importlib import import_module

from hdcli.analyses.result import Result
from hdcli.report.widgets import Summary


def summarise(result: Result) -> Summary:
    """Each kind of model has its own summary."""
    return import_module(f"hdcli.report.summaries.{result.scalars['model']}_model").summarise(result)
