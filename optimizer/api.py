"""Every command as one call. Each takes the judge's name and `root=`, returns a typed record, and raises an
`OptimizerError`. The modules behind them load on first use, so that the command line starts at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optimizer.audit.auditing import audit as audit
    from optimizer.audit.explaining import explain as explain
    from optimizer.cases.adding import data_add as data_add
    from optimizer.cases.adding import data_check as data_check
    from optimizer.demo import demo as demo
    from optimizer.history import diff as diff
    from optimizer.history import log as log
    from optimizer.history import status as status
    from optimizer.release.checking import check as check
    from optimizer.release.exporting import export as export
    from optimizer.release.promoting import promote as promote
    from optimizer.release.promoting import rollback as rollback
    from optimizer.release.serving import judge as judge
    from optimizer.release.testing import test as test
    from optimizer.report.reporting import report as report
    from optimizer.review.serving import label as label
    from optimizer.search.running import dry_run as dry_run
    from optimizer.search.running import run as run
    from optimizer.setup.init import init as init

HOMES = {
    "demo": "demo",
    "setup.init": "init",
    "cases.adding": "data_add data_check",
    "search.running": "run dry_run",
    "history": "status log diff",
    "report.reporting": "report",
    "release.testing": "test",
    "release.promoting": "promote rollback",
    "release.serving": "judge",
    "release.checking": "check",
    "release.exporting": "export",
    "audit.auditing": "audit",
    "audit.explaining": "explain",
    "review.serving": "label",
}


def __dir__() -> list[str]:
    return " ".join(HOMES.values()).split()


def __getattr__(name: str) -> Any:
    for module, names in HOMES.items():
        if name in names.split():
            return getattr(import_module(f"optimizer.{module}"), name)
    raise AttributeError(f"module 'optimizer.api' has no attribute {name!r}")
