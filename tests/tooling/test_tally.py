import pytest
from tally import from_junit, from_tap

PASS = "<testcase/>"
SKIP = "<testcase><skipped/></testcase>"


@pytest.mark.parametrize(
    ("output", "status", "want"),
    [
        ("1..1\nok 1 - a\n# ok - one\n1..1\nok 1 - b\n", 0, "2 passed, 0 failed"),
        ("1..2\nok 1 - a\nnot ok 2 - b\n# not ok - tests\n", 1, "1 passed, 1 failed"),
        ("1..2\nnot ok 1 # SKIP a\nok 2 # SKIP b\n", 0, "0 passed, 0 failed, 2 skipped"),
        pytest.param("1..3\nok 1 - a\n", 0, "1 passed, 1 failed", id="left early"),
        pytest.param("1..1\nok 1 - a\n", 23, "1 passed, 1 failed", id="leaked"),
        pytest.param("", -11, "0 passed, 1 failed", id="crashed"),
        pytest.param("", 0, "0 passed, 1 failed", id="empty"),
    ],
)
def test_cmocka_counts(output, status, want):
    assert str(from_tap("program", output, status)) == want


@pytest.mark.parametrize(
    ("cases", "status", "want"),
    [
        (PASS + SKIP, 0, "1 passed, 0 failed, 1 skipped"),
        (PASS + "<testcase><failure/></testcase>", 1, "1 passed, 1 failed"),
        (PASS + "<testcase><error/></testcase>", 1, "1 passed, 1 failed"),
        pytest.param(PASS, 2, "1 passed, 1 failed", id="interrupted"),
        pytest.param(SKIP, 0, "0 passed, 1 failed, 1 skipped", id="all skipped"),
        pytest.param("", 5, "0 passed, 1 failed", id="empty"),
        pytest.param("<testc", 0, "0 passed, 1 failed", id="report cut short"),
    ],
)
def test_pytest_counts(tmp_path, cases, status, want):
    report = tmp_path / "report.xml"
    report.write_text(f"<testsuite>{cases}</testsuite>")
    assert str(from_junit("suite", report, status)) == want
