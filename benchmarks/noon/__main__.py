from benchmarks.common.command import exit_with, workspace
from benchmarks.common.results import parser_for, report
from benchmarks.common.runs import perform_all
from benchmarks.common.traces import AZURE_CREDIT

from .cases import CASES, Loads
from .verdicts import COLUMNS, figures_of, judge, mark_best_cap


def main() -> int:
    about = "Measures chat beside a bulk job."
    parser = parser_for("noon", about, list(CASES))
    arguments = parser.parse_args()
    loads = Loads(arguments.traces, 0.1 if arguments.quick else 1)
    chosen = arguments.only or CASES.keys()
    runs = [run for name, case in CASES.items() if name in chosen for run in case(loads)]
    with workspace(arguments.keep) as folder:
        results = perform_all(runs, folder, arguments.jobs)
    figures = [figures_of(result) for result in results]
    mark_best_cap(figures)
    verdicts = [] if arguments.quick else list(judge(figures))
    return report(figures, COLUMNS, verdicts, AZURE_CREDIT, arguments.format)


if __name__ == "__main__":
    exit_with(main)
