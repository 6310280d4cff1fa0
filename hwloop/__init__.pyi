from . import learn as learn
from . import phy as phy
from . import report as report
from .bench.loading import load_bench as load_bench
from .bench.off import switch_off as switch_off
from .bench.session import open_bench as open_bench
from .bench.shipped import init_bench as init_bench
from .bench.shipped import shipped_benches as shipped_benches
from .capture.check import check_bench as check_bench
from .capture.loop import run_capture as run_capture
from .capture.monitor import monitor_link as monitor_link
from .capture.reader import open_capture as open_capture
from .capture.summary import LinkError as LinkError
from .capture.summary import inspect_capture as inspect_capture
from .errors import HwloopError as HwloopError
from .errors import InputError as InputError
from .errors import RunError as RunError
from .exchange.exporting import export as export
from .exchange.generating import generate as generate
from .exchange.importing import import_recording as import_recording
from .executor import Executor as Executor
from .studies.ber import ber_curves as ber_curves
from .studies.evaluation import evaluate as evaluate
from .studies.papers import reproduce as reproduce
from .studies.reporting import collect_findings as collect_findings
from .studies.reporting import write_report as write_report

__version__: str
