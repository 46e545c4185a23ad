"""report.html: one page that needs no network, no scripts and no other file."""

from trainer.report.page import FinishedRun, report_page
from trainer.report.stopped import stopped_page

__all__ = ["FinishedRun", "report_page", "stopped_page"]
