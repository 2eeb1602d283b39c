from dataclasses import replace

import pytest
from chromium import assert_legible, assert_no_overflow_or_broken_images, open_offline_page
from reporting import checked_results, result_factories

from conjucheck import reporting


def test_html_report_renders_offline_at_each_viewport_width(tmp_path):
    path = result_factories.inject_markup(result_factories.make_sampled_result()).save(
        tmp_path / "r.html"
    )
    with open_offline_page(path) as page:
        assert page.inner_text("body").startswith("Pass")
        assert page.locator("img").count() > 10
        # The superscript is above its base only if the browser renders the MathML.
        base, power = (page.locator("msup > *").nth(i).bounding_box() for i in (0, 1))
        assert power["y"] + power["height"] < base["y"] + base["height"] - 2
        for width in (1200, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert_no_overflow_or_broken_images(page)


@pytest.mark.slow
def test_each_kind_of_report_is_legible_and_linked_to_the_index(tmp_path):
    results_by_headline = {
        "Pass": result_factories.make_sampled_result(),
        "Fail: the derivation": checked_results.check_uncorrelated_claim(),
        "Fail: the sampler disagrees": checked_results.check_narrow_draws(),
        "Fail: the sampler's step": checked_results.check_incorrect_kernel(),
        "Fail: the variational": checked_results.check_incorrect_variational_update(),
        "Inconclusive": checked_results.check_unmixed_draws(),
        "Fail": checked_results.calibrate_narrow_sampler(),
    }
    directory = reporting.ReportDirectory(tmp_path, ["html"])
    for index, result in enumerate(results_by_headline.values()):
        directory.add_result(replace(result, case=f"case-{index}"))
    with open_offline_page(*directory.write_overview()) as page:
        assert_legible(page)
        for index, headline in enumerate(results_by_headline):
            page.get_by_role("link", name=f"case-{index}").last.click()
            page.wait_for_url(f"**/case-{index}.html")
            assert page.inner_text("h1").startswith(headline)
            assert page.locator("img").count() > 0
            assert_legible(page)
            page.get_by_role("link", name="All results").click()
            page.wait_for_url("**/index.html")


@pytest.mark.slow
def test_legibility_check_detects_planted_faults(tmp_path):
    path = result_factories.make_calibration_result().save(tmp_path / "r.html")
    fault_scripts = (
        "document.images[0].style.width = '200px'",
        "document.querySelector('figcaption').style.color = '#999'",
        "document.querySelector('main').insertAdjacentHTML('beforeend', '<input type=range>')",
    )
    with open_offline_page(path) as page:
        assert_legible(page)
        for script in fault_scripts:
            page.reload()
            page.evaluate(script)
            with pytest.raises(AssertionError):
                assert_legible(page)
