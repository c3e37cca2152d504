from benchmarks.common.command import exit_with, workspace
from benchmarks.common.results import parser_for, report
from benchmarks.common.runs import perform_all

from .cases import ORDERS, SHAPES, run_of
from .verdicts import COLUMNS, figures_of, judge

WAYS = ("direct", "pacer")


def main() -> int:
    about = "Measures chat beside long answers, a full KV cache and floods that have no label."
    parser = parser_for("shapes", about, list(SHAPES), traces=False)
    parser.add_argument("--order", nargs="+", choices=ORDERS, default=ORDERS)
    parser.add_argument("--way", nargs="+", choices=WAYS, default=WAYS)
    arguments = parser.parse_args()
    runs = [
        run_of(shape, order, way, 0.1 if arguments.quick else 1)
        for shape in arguments.only or SHAPES
        for order in arguments.order
        for way in arguments.way
    ]
    with workspace(arguments.keep) as folder:
        figures = [figures_of(result) for result in perform_all(runs, folder, arguments.jobs)]
    verdicts = [] if arguments.quick else list(judge(figures))
    return report(figures, COLUMNS, verdicts, None, arguments.format)


if __name__ == "__main__":
    exit_with(main)
