"""A job whose key was removed, on the Jobs page."""

from harness.jobs import ask, items, key
from jobs.test_job_waits import rotate  # noqa: F401
from playwright.sync_api import expect


def test_it_shows_a_pause_and_failed_items(user, rotate):  # noqa: F811
    batch = [*items(2), ask(2, max_tokens="many")]
    [job], _, _ = rotate([batch], key("old"))
    page = user.visit(job.gateway, page="jobs")
    row = user.card("All jobs").locator("tbody tr")
    expect(row).to_contain_text("Paused")
    expect(row).to_contain_text("its key was removed")
    row.get_by_role("button", name="Resume").click()
    page.get_by_role("dialog").get_by_role("button", name="Resume the job").click()
    expect(user.told).to_contain_text("Resumed the job")
    expect(row).to_contain_text("Partly failed")
